//! Finds the rows whose text holds some bytes, without decoding any.

use std::sync::Arc;

use arrow::array::{Array, BooleanBufferBuilder};
use memchr::memchr;
use memchr::memmem::Finder;

use crate::coded::Meaning;
use crate::encodings::fsst::Fsst;
use crate::kernels::gather::prefetch;
use crate::lanes::{Lane, with_lanes};
use crate::strings::with_bytes;
use crate::{Coded, Column, Rows, Selection};

/// Only this much of the bytes is looked for, which keeps an automaton in the first-level cache.
const NEEDLE_BYTES_MAX: usize = 24;

/// Entries are fetched this many at a time, and stay in the cache until they are searched.
const FETCHED_ROWS: usize = 256;

/// Each step of an automaton waits for a load, so this many rows take their steps in turn.
const ABREAST: usize = 4;

#[derive(Debug)]
pub struct Substring {
    column: Arc<Column>,
    finder: Finder<'static>,
    /// A row that has this byte is kept too.
    escape: Option<u8>,
    /// For a column that is compressed.
    automaton: Option<Automaton>,
}

impl Substring {
    /// `None` if the column is not encoded text, or there is nothing to look for. `escape` is a byte
    /// with which a text could spell the needle in another way.
    pub fn new(column: &Arc<Column>, needle: &[u8], escape: Option<u8>) -> Option<Self> {
        let needle =
            Some(&needle[..needle.len().min(NEEDLE_BYTES_MAX)]).filter(|it| !it.is_empty())?;
        let automaton = match &**column {
            Column::Fsst(fsst) => Some(Automaton::new(fsst, needle, escape)),
            Column::Coded(_) => None,
            Column::Plain(_) | Column::List(_) => return None,
        };
        let finder = Finder::new(needle).into_owned();
        Some(Self { column: column.clone(), finder, escape, automaton })
    }

    /// Drops rows that lack the bytes. Some that lack them may stay.
    pub fn keep(&self, selection: &mut Selection) {
        let rows = Rows::marked(selection.clone());
        let mut found = BooleanBufferBuilder::new(rows.len());
        match (&*self.column, &self.automaton) {
            (Column::Fsst(fsst), Some(automaton)) => {
                let (mut texts, mut count) = ([&[][..]; ABREAST], 0);
                rows.for_each(&mut |row| {
                    texts[count] = fsst.symbols_of(row);
                    count = (count + 1) % ABREAST;
                    if count == 0 {
                        found.append_slice(&automaton.accepts(texts));
                    }
                });
                found.append_slice(&automaton.accepts(texts)[..count]);
            }
            (Column::Coded(coded), _) => self.search_entries(coded, &rows, &mut found),
            _ => return,
        }
        selection.keep(&found.finish().into());
    }

    fn search_entries(&self, coded: &Coded, rows: &Rows, found: &mut BooleanBufferBuilder) {
        let Meaning::Dictionary(dictionary) = &coded.meaning else {
            return found.append_n(rows.len(), true);
        };
        let (entries, first) = (&dictionary.entries, u64::from(coded.has_nulls()));
        // Each row that is not null: its place among the rows, and its code.
        let (mut present, mut count) = (vec![(0, 0); rows.len()], 0);
        with_lanes!(&coded.codes.read(rows), codes => for (at, code) in codes.iter().enumerate() {
            present[count] = (at as u32, code.code() as u32);
            count += usize::from(code.code() >= first);
        });
        found.append_n(rows.len(), !entries.data_type().is_string());
        let mut texts = Vec::with_capacity(FETCHED_ROWS);
        // The offsets or views, which must be read before the text can be asked for.
        let places = entries.to_data().buffers().first().cloned().unwrap_or_default();
        let width = places.len() / entries.len();
        for &(_, code) in &present[..count] {
            prefetch(places.as_ptr().wrapping_add(code as usize * width));
        }
        for some in present[..count].chunks(FETCHED_ROWS) {
            with_bytes!(entries, at => texts.extend(some.iter().map(|&(_, code)| at(code as usize))), _ => ());
            for text in &texts {
                prefetch(text.as_ptr());
                prefetch(text.as_ptr_range().end.wrapping_sub(1));
            }
            for (&(at, _), text) in some.iter().zip(texts.drain(..)) {
                let has_escape = || self.escape.is_some_and(|byte| memchr(byte, text).is_some());
                if self.finder.find(text).is_some() || has_escape() {
                    found.set_bit(at as usize, true);
                }
            }
        }
    }
}

/// Knuth, Morris and Pratt's automaton, stepping by a whole symbol at a time.
///
/// A state below `matched` is how much of the needle has just been seen. The state `matched` is
/// never left. Those above it are the same again after an escape, where a plain byte comes next.
#[derive(Debug)]
struct Automaton {
    next: Vec<[u8; 256]>,
    matched: u8,
}

impl Automaton {
    fn new(fsst: &Fsst, needle: &[u8], escape: Option<u8>) -> Self {
        let matched = needle.len() as u8;
        let mut by_byte = vec![[0; 256]; needle.len()];
        let mut restart = 0;
        for (state, &byte) in needle.iter().enumerate() {
            by_byte[state] = by_byte[restart];
            restart = by_byte[restart][usize::from(byte)].into();
            by_byte[state][usize::from(byte)] = state as u8 + 1;
        }
        by_byte.push([matched; 256]);
        if let Some(escape) = escape {
            by_byte.iter_mut().for_each(|next| next[usize::from(escape)] = matched);
        }

        let step = |state: u8, &byte: &u8| by_byte[usize::from(state)][usize::from(byte)];
        let mut next = vec![[matched; 256]; by_byte.len()];
        for (state, next) in (0..matched).zip(&mut next) {
            for (next, (bytes, length)) in next.iter_mut().zip(fsst.symbols()) {
                *next = bytes[..length].iter().fold(state, step);
            }
            next[usize::from(fsst::ESCAPE_CODE)] = matched + 1 + state;
        }
        next.extend(by_byte);
        Self { next, matched }
    }

    #[inline(always)]
    fn accepts(&self, texts: [&[u8]; ABREAST]) -> [bool; ABREAST] {
        let step = |state: u8, &symbol: &u8| self.next[usize::from(state)][usize::from(symbol)];
        let shortest = texts.iter().map(|text| text.len()).min().unwrap_or(0);
        let (starts, mut states) = (texts.map(|text| &text[..shortest]), [0; ABREAST]);
        for at in 0..shortest {
            for (state, start) in states.iter_mut().zip(starts) {
                *state = step(*state, &start[at]);
            }
        }
        std::array::from_fn(|at| {
            texts[at][shortest..].iter().fold(states[at], step) == self.matched
        })
    }
}
