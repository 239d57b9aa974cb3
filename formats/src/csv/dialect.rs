//! Where quoted fields lie. That decides where rows end, and can be found without parsing them.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memrchr2};

use crate::chunks::first_lines;
use crate::error::{Fault, option};

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

/// A field in quotes.
struct Quoted {
    /// Where the field starts, before any spaces that pad it.
    field_start: usize,
    /// From the opening quote to after the closing one, or to the end of the text.
    span: Range<usize>,
    is_closed: bool,
}

impl Dialect {
    /// Where some whole rows of `text` end, if any do: at most `rows_max` of them.
    pub fn cut(&self, text: &[u8], rows_max: usize) -> Option<usize> {
        self.last_row_end(first_lines(text, rows_max)).or_else(|| self.last_row_end(text))
    }

    fn last_row_end(&self, text: &[u8]) -> Option<usize> {
        let spans: Vec<_> = self.quoted_fields(text).map(|field| field.span).collect();
        let mut end = text.len();
        for span in spans.iter().rev().chain([&(0..0)]) {
            if let Some(at) = memrchr2(b'\n', b'\r', &text[span.end..end]) {
                return Some(span.end + at + 1);
            }
            end = span.start;
        }
        None
    }

    /// Removes the spaces around quoted fields, as in `1, "a"`, and finds broken quoting.
    /// The text before a fault is tidied all the same.
    pub fn tidy_quotes(&self, text: &mut Vec<u8>) -> Result<(), Fault> {
        let (mut padding, mut fault) = (Vec::new(), None);
        for Quoted { field_start, span, is_closed } in self.quoted_fields(text) {
            let field_end = span.end + self.count_padding(text[span.end..].iter());
            if field_start < span.start {
                padding.push(field_start..span.start);
            }
            if !is_closed || text.get(field_end).is_some_and(|&byte| !self.is_boundary(byte)) {
                let removed: usize = padding.iter().map(Range::len).sum();
                fault = Some(Fault::new(span.start - removed, broken_quotes(is_closed)));
                break;
            }
            if span.end < field_end {
                padding.push(span.end..field_end);
            }
        }
        if !padding.is_empty() {
            let (mut tidied, mut kept) = (Vec::with_capacity(text.len()), 0);
            for spaces in padding {
                tidied.extend_from_slice(&text[kept..spaces.start]);
                kept = spaces.end;
            }
            tidied.extend_from_slice(&text[kept..]);
            *text = tidied;
        }
        fault.map_or(Ok(()), Err)
    }

    /// The positions in a tidied row of the fields that are just two quotes.
    pub fn empty_texts(&self, row: &[u8]) -> impl Iterator<Item = usize> {
        let (mut position, mut counted) = (0, 0);
        self.quoted_fields(row).filter_map(move |Quoted { span, .. }| {
            position += memchr_iter(self.delimiter, &row[counted..span.start]).count();
            counted = span.end;
            (span.len() == 2).then_some(position)
        })
    }

    fn quoted_fields(&self, text: &[u8]) -> impl Iterator<Item = Quoted> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let quote = self.quote?;
            loop {
                let open = at + memchr(quote, &text[at..])?;
                let field_start = open - self.count_padding(text[..open].iter().rev());
                at = open + 1;
                // A quote within a field, as in `5" nail`, is an ordinary character.
                if field_start == 0 || self.is_boundary(text[field_start - 1]) {
                    let close = self.closing_quote(text, at, quote);
                    at = close.map_or(text.len(), |close| close + 1);
                    return Some(Quoted {
                        field_start,
                        span: open..at,
                        is_closed: close.is_some(),
                    });
                }
            }
        })
    }

    fn closing_quote(&self, text: &[u8], mut at: usize, quote: u8) -> Option<usize> {
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), text.get(at..)?)?;
            if text[at] == quote && text.get(at + 1) != Some(&quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    fn count_padding<'a>(&self, bytes: impl Iterator<Item = &'a u8>) -> usize {
        bytes.take_while(|&&byte| byte == b' ' && byte != self.delimiter).count()
    }

    fn is_boundary(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }
}

fn broken_quotes(is_closed: bool) -> String {
    let cause = match is_closed {
        true => "the field's closing quote is missing, or text follows it",
        false => "the field's opening quote is never closed",
    };
    format!(
        "{cause}. Double each quote within a quoted field, or say how quotes are written with {} \
         or {}",
        option("escape", "\\"),
        option("quote", "none")
    )
}
