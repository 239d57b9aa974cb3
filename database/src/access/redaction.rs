//! Keeps passwords and tokens out of logs. A text need not be valid SQL, since a mistyped statement
//! holds the same password.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::secrets::TOKEN_PREFIX;

/// Spaces and comments.
const GAP: &str = r"(?:\s|/\*.*?\*/|--[^\n]*\n)";

/// Patterns in each of which a secret may begin where the first group ends.
struct Starts {
    any: Regex,
    each: Vec<Regex>,
}

static IN_ANY_TEXT: LazyLock<Starts> = LazyLock::new(|| {
    Starts::new(&[
        &format!(r"((?:create|alter){GAP}+(?:user|role)\b(?:\s+if\s+(?:not\s+)?exists\b)?\s*\w*)"),
        &format!(r"((?:create|alter){GAP}+source\b[^(]*\()"),
        r#"(password|identified\s+by)(?:\s*=?\s*(?:\w?'|\$|/\*|--)|[\s=]+")"#,
        &format!("({TOKEN_PREFIX})[0-9a-f]{{16}}"),
        // A URL's user and password, and a signed one's parameters.
        r"(://)(?:[^/'\s]*|[^/'\s@]*:[^']*)@",
        r"([?&][\w-]*(?:sig|signature|token|key|secret|password|credential)=)",
    ])
});

/// In these statements, `user` and `password` are most likely columns.
static OF_DATA: LazyLock<Regex> = LazyLock::new(|| {
    let verbs =
        r"select|with|from|values|insert|copy|describe|create(?:\s+or\s+replace)?\s+(?:table|view)";
    compile(&format!(r"^(?:{GAP}|\(|explain\b|analyze\b)*(?:{verbs})\b"))
});

static IN_OTHER_STATEMENTS: LazyLock<Starts> = LazyLock::new(|| {
    Starts::new(&[
        r"\b(password|identified)\b",
        r"(_password)\b",
        &format!(r"(^{GAP}*\w+{GAP}+source\b[^(]*\()"),
        &format!(r"\b((?:cr|al)\w*{GAP}+(?:user|role)\b(?:\s+if\s+(?:not\s+)?exists\b)?\s*\w*)"),
    ])
});

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?is-u){pattern}")).expect("the pattern is valid")
}

impl Starts {
    fn new(patterns: &[&str]) -> Self {
        let each = patterns.iter().map(|pattern| compile(pattern)).collect();
        Self { any: compile(&patterns.join("|")), each }
    }

    fn first_in(&self, text: &str) -> Option<usize> {
        let ends =
            self.each.iter().filter_map(|it| Some(it.captures(text.as_bytes())?.get(1)?.end()));
        self.any.is_match(text.as_bytes()).then(|| ends.min())?
    }
}

/// A statement up to where a password or a token may begin.
pub fn redact(text: &str) -> Cow<'_, str> {
    let other = (!OF_DATA.is_match(text.as_bytes())).then(|| IN_OTHER_STATEMENTS.first_in(text));
    cut(text, IN_ANY_TEXT.first_in(text).into_iter().chain(other.flatten()).min())
}

/// The same for an error's message, which may quote a view or a parameter.
pub(crate) fn redact_message(text: &str) -> Cow<'_, str> {
    cut(text, IN_ANY_TEXT.first_in(text))
}

fn cut(text: &str, end: Option<usize>) -> Cow<'_, str> {
    end.map_or(text.into(), |end| format!("{} …", &text[..text.floor_char_boundary(end)]).into())
}
