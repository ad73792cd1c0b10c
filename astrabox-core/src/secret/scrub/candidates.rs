//! Finds the few places in a text where a value is worth comparing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::spelling::{ESCAPE_STARTS, LINE_ENDS, escapes};
use super::{End, SHORTEST_PART};

/// Making a [`Sieve`] costs about as much as searching this many bytes without one.
pub(super) const BYTES_BEFORE_SIEVE: usize = 256 << 10;
/// How many bytes in a row a [`Sieve`] looks at.
const SAMPLE: usize = 4;

/// Where some spelling of a set of values may start.
#[derive(Default)]
pub(super) struct Candidates {
    /// The pairs that a spelling starts with. `None` without values.
    starts: Option<Pairs>,
    /// Whatever is taken out is at least this long.
    span: usize,
    bytes_searched: AtomicUsize,
    sieve: OnceLock<Sieve>,
}

impl Candidates {
    pub(super) fn of<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let mut candidates = Self { span: SHORTEST_PART, ..Self::default() };
        for value in values {
            candidates.starts.get_or_insert_with(Pairs::default).insert_starts_of(value);
            candidates.span = candidates.span.min(value.len());
        }
        candidates
    }

    /// Makes the sieve of these `values` once that pays, as a text of this length is to be
    /// searched.
    pub(super) fn expect<'a>(&self, values: impl Iterator<Item = &'a str>, length: usize) {
        if self.starts.is_some()
            && self.sieve.get().is_none()
            && self.bytes_searched.fetch_add(length, Ordering::Relaxed) + length
                >= BYTES_BEFORE_SIEVE
        {
            self.sieve.get_or_init(|| Sieve::of(values, self.span));
        }
    }

    /// The first place at or after `from` where a value may start.
    pub(super) fn find(&self, text: &[u8], mut from: usize, end: End) -> Option<usize> {
        let starts = self.starts.as_ref()?;
        if let Some(sieve) = self.sieve.get() {
            let stride = self.span - SAMPLE + 1;
            while let Some(block) = text.get(from..from + self.span) {
                if sieve.may_hold_a_start(block)
                    && let Some(found) = starts.first_in(&block[..=stride])
                {
                    return Some(from + found);
                }
                from += stride;
            }
        }
        let rest = text.get(from..)?;
        let found = match end {
            End::Reached if rest.len() < self.span => None,
            End::Reached => starts.first_in(rest),
            End::NotYet => starts
                .first_in(rest)
                .or_else(|| starts.has_any_after(*rest.last()?).then_some(rest.len() - 1)),
        };
        Some(from + found?)
    }
}

impl Clone for Candidates {
    fn clone(&self) -> Self {
        Self { starts: self.starts.clone(), span: self.span, ..Self::default() }
    }
}

/// Rules out most of a text by looking at a small part of it.
///
/// It holds every pair in the first `span` bytes of any spelling. What starts in a block of that
/// length, up to the block's last [`SAMPLE`] bytes, covers all of those.
struct Sieve(Pairs);

impl Sieve {
    fn of<'a>(values: impl Iterator<Item = &'a str>, span: usize) -> Self {
        let mut pairs = Pairs::default();
        let line_ends = LINE_ENDS.map(Spelling::exact);
        for line_end in &line_ends {
            pairs.insert_inside(line_end);
        }
        for value in values {
            let mut previous = Vec::new();
            for c in value.chars().take(span) {
                let spellings = Spelling::all_of(c);
                for spelling in &spellings {
                    pairs.insert_inside(spelling);
                }
                pairs.insert_between(&previous, &spellings);
                pairs.insert_between(&previous, &line_ends);
                pairs.insert_between(&line_ends, &spellings);
                previous = spellings;
            }
        }
        Self(pairs)
    }

    fn may_hold_a_start(&self, block: &[u8]) -> bool {
        let Some(&[a, b, c, d]) = block.last_chunk::<SAMPLE>() else { return true };
        // With `&&`, each would be a branch that the processor can't predict.
        self.0.has(a, b) & self.0.has(b, c) & self.0.has(c, d)
    }
}

/// One way to write a character: each of its bytes, in the two letter cases that it may have.
struct Spelling(Vec<[u8; 2]>);

impl Spelling {
    fn exact(bytes: &[u8]) -> Self {
        Self(bytes.iter().map(|&byte| [byte, byte]).collect())
    }

    fn in_any_case(text: &str) -> Self {
        Self(
            text.bytes()
                .map(|byte| [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()])
                .collect(),
        )
    }

    fn all_of(c: char) -> Vec<Self> {
        let mut all = vec![Self::exact(c.encode_utf8(&mut [0; 4]).as_bytes())];
        all.extend(escapes(c).iter().map(|escape| Self::in_any_case(escape)));
        all
    }
}

/// A set of pairs of bytes, as 65,536 bits.
#[derive(Clone)]
struct Pairs(Box<[u64; 1024]>);

impl Default for Pairs {
    fn default() -> Self {
        Self(Box::new([0; 1024]))
    }
}

impl Pairs {
    fn has(&self, a: u8, b: u8) -> bool {
        let pair = usize::from(u16::from_be_bytes([a, b]));
        self.0[pair / 64] & (1 << (pair % 64)) != 0
    }

    fn has_any_after(&self, a: u8) -> bool {
        self.0[usize::from(a) * 4..][..4] != [0; 4]
    }

    fn first_in(&self, text: &[u8]) -> Option<usize> {
        text.windows(2).position(|bytes| self.has(bytes[0], bytes[1]))
    }

    /// Inserts each of the first bytes with each of the second.
    fn insert(&mut self, firsts: &[u8], seconds: &[u8]) {
        for &a in firsts {
            for &b in seconds {
                let pair = usize::from(u16::from_be_bytes([a, b]));
                self.0[pair / 64] |= 1 << (pair % 64);
            }
        }
    }

    fn insert_starts_of(&mut self, value: &str) {
        let mut chars = value.chars();
        let (Some(first), Some(second)) = (chars.next(), chars.next()) else { return };
        let second = second.encode_utf8(&mut [0; 4]).as_bytes()[0];
        for Spelling(bytes) in Spelling::all_of(first) {
            match &bytes[..] {
                [a, b, ..] => self.insert(a, b),
                [a] => {
                    self.insert(a, ESCAPE_STARTS);
                    self.insert(a, &[second, b'\r', b'\n']);
                }
                [] => {}
            }
        }
    }

    fn insert_inside(&mut self, Spelling(bytes): &Spelling) {
        for pair in bytes.windows(2) {
            self.insert(&pair[0], &pair[1]);
        }
    }

    /// Inserts the pairs where one of `before` ends and one of `after` begins.
    fn insert_between(&mut self, before: &[Spelling], after: &[Spelling]) {
        for last in before.iter().filter_map(|spelling| spelling.0.last()) {
            for first in after.iter().filter_map(|spelling| spelling.0.first()) {
                self.insert(last, first);
            }
        }
    }
}
