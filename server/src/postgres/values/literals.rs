//! Reads the text forms of arrays and of `bytea`.

/// The items of an array of one dimension, such as `{1,NULL,"a b"}`.
pub fn array_items(text: &str) -> Option<Vec<Option<String>>> {
    let inner = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim_start();
    let (mut letters, mut items) = (inner.chars().peekable(), Vec::new());
    let mut has_more = !inner.is_empty();
    while has_more {
        while letters.next_if(char::is_ascii_whitespace).is_some() {}
        // `kept` is the length without trailing white space that is neither quoted nor escaped.
        let (mut item, mut kept, mut in_quotes, mut is_plain) = (String::new(), 0, false, true);
        has_more = false;
        while let Some(letter) = letters.next() {
            match letter {
                '"' => (in_quotes, is_plain) = (!in_quotes, false),
                '\\' => {
                    item.push(letters.next()?);
                    is_plain = false;
                }
                ',' if !in_quotes => {
                    has_more = true;
                    break;
                }
                '{' | '}' if !in_quotes => return None,
                _ => item.push(letter),
            }
            if in_quotes || !letter.is_ascii_whitespace() {
                kept = item.len();
            }
        }
        item.truncate(kept);
        if in_quotes || (is_plain && item.is_empty()) {
            return None;
        }
        items.push((!is_plain || !item.eq_ignore_ascii_case("null")).then_some(item));
    }
    Some(items)
}

/// Reads `\x6162`, or the older `a\142`.
pub fn bytea(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return hex::decode(digits).ok();
    }
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), 4)
            }
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
