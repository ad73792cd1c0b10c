//! Reads a pack (gitformat-pack) as it arrives.
//!
//! libgit2's indexer would write the pack to disk, inflate each object twice, and allocate whatever
//! size a delta claims. Here each size is checked before it is believed.

use std::collections::HashMap;
use std::io::BufRead;

use astrabox_core::limits;
use flate2::{Decompress, FlushDecompress, Status};
use git2::{ObjectType, Oid};

use super::objects::{Held, Objects, Store};
use crate::failure::Failure;

/// Objects in one pack.
const OBJECTS: u32 = 2_000_000;
/// Bytes that a pack of a whole commit or history may expand to.
const UNFILTERED_BYTES: u64 = 4 << 30;

/// Adds a pack's objects. If it is `filtered` to what is wanted, one that is too large is an error;
/// otherwise it may be a file that doesn't matter, and is dropped.
pub(super) fn read(
    input: impl BufRead,
    objects: &mut Objects,
    filtered: bool,
) -> Result<(), Failure> {
    let budget = if filtered { limits::TOTAL_BYTES } else { UNFILTERED_BYTES };
    let mut pack = Pack {
        input,
        offset: 0,
        inflater: Decompress::new(true),
        budget,
        left: budget,
        filtered,
        objects,
        ids: HashMap::new(),
        waiting: HashMap::new(),
    };
    let [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, count @ ..] = pack.bytes::<12>()? else {
        return Err(broken());
    };
    let count = u32::from_be_bytes(count);
    if count > OBJECTS {
        return Err(Failure::limit(format!("the server sends more than {OBJECTS} objects")));
    }
    // The checksum that follows adds nothing: every object is found by its own hash.
    (0..count).try_for_each(|_| pack.entry())
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    At(u64),
    Id(Oid),
}

struct Pack<'a, R> {
    input: R,
    offset: u64,
    inflater: Decompress,
    budget: u64,
    left: u64,
    filtered: bool,
    objects: &'a mut Objects,
    ids: HashMap<u64, Oid>,
    /// Deltas whose base is yet to come, with their own offsets.
    waiting: HashMap<Base, Vec<(u64, Held)>>,
}

impl<R: BufRead> Pack<'_, R> {
    fn entry(&mut self) -> Result<(), Failure> {
        let offset = self.offset;
        let [first] = self.bytes()?;
        let more = if first & 0x80 == 0 { 0 } else { varint(|| self.bytes().map(|[byte]| byte))? };
        let size = more.checked_mul(16).ok_or_else(broken)? | u64::from(first & 0x0f);
        let kind = match (first >> 4) & 7 {
            1 => Ok(ObjectType::Commit),
            2 => Ok(ObjectType::Tree),
            3 => Ok(ObjectType::Blob),
            4 => Ok(ObjectType::Tag),
            6 => Err(Base::At(offset.checked_sub(self.distance()?).ok_or_else(broken)?)),
            7 => Err(Base::Id(Oid::from_bytes(&self.bytes::<20>()?).map_err(|_| broken())?)),
            _ => return Err(broken()),
        };
        let Some(data) = self.inflate(size)? else { return Ok(()) };
        let object = match kind {
            Ok(kind) => Some((kind, data)),
            Err(base) => match self.find(base) {
                Some(id) => self.patch(id, &data)?,
                None => {
                    let held = self.objects.hold(data)?;
                    self.waiting.entry(base).or_default().push((offset, held));
                    None
                }
            },
        };
        object.map_or(Ok(()), |(kind, data)| self.add(offset, kind, data))
    }

    /// Files an object, and then every delta that waited for it.
    fn add(&mut self, offset: u64, kind: ObjectType, data: Vec<u8>) -> Result<(), Failure> {
        let mut added = vec![(offset, self.objects.insert(kind, data)?)];
        while let Some((offset, id)) = added.pop() {
            self.ids.insert(offset, id);
            let waiting = [Base::At(offset), Base::Id(id)].map(|base| self.waiting.remove(&base));
            for (offset, delta) in waiting.into_iter().flatten().flatten() {
                if let Some((kind, data)) = self.patch(id, &self.objects.load(&delta)?)? {
                    added.push((offset, self.objects.insert(kind, data)?));
                }
            }
        }
        Ok(())
    }

    fn find(&self, base: Base) -> Option<Oid> {
        match base {
            Base::At(offset) => self.ids.get(&offset).copied(),
            Base::Id(id) => self.objects.has(id).then_some(id),
        }
    }

    /// Counts an object against the limits, and says whether to keep it.
    fn admit(&mut self, size: u64) -> Result<bool, Failure> {
        let keep = size <= limits::FILE_BYTES;
        if !keep && self.filtered {
            return Err(Failure::limit(format!(
                "a file is larger than {} MiB",
                limits::FILE_BYTES >> 20
            )));
        }
        self.spend(size)?;
        self.objects.skipped |= !keep;
        Ok(keep)
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Failure> {
        let spent = || {
            Failure::limit(format!("what the server sends expands past {} GiB", self.budget >> 30))
        };
        self.left = self.left.checked_sub(bytes).ok_or_else(spent)?;
        Ok(())
    }

    fn inflate(&mut self, size: u64) -> Result<Option<Vec<u8>>, Failure> {
        let keep = self.admit(size)?;
        // One byte of room too many shows a stream that is longer than it claims.
        let mut data = vec![0; if keep { size as usize + 1 } else { 1 << 16 }];
        self.inflater.reset(true);
        loop {
            let input = self.input.fill_buf()?;
            let (read, written) = (self.inflater.total_in(), self.inflater.total_out());
            let room = &mut data[if keep { written as usize } else { 0 }..];
            let status = self
                .inflater
                .decompress(input, room, FlushDecompress::None)
                .map_err(|_| broken())?;
            let (used, total) = (self.inflater.total_in() - read, self.inflater.total_out());
            self.input.consume(used as usize);
            self.offset += used;
            if status == Status::StreamEnd && total == size {
                data.pop();
                return Ok(keep.then_some(data));
            }
            if status == Status::StreamEnd || total > size || (used == 0 && total == written) {
                return Err(broken());
            }
        }
    }

    fn patch(
        &mut self,
        base: Oid,
        mut delta: &[u8],
    ) -> Result<Option<(ObjectType, Vec<u8>)>, Failure> {
        fn next(delta: &mut &[u8]) -> Result<u8, Failure> {
            delta.split_off_first().copied().ok_or_else(broken)
        }
        let (kind, base) = self.objects.object(base)?.ok_or_else(broken)?;
        // Many tiny deltas on one huge base cost time, though they add no bytes.
        self.spend(base.len() as u64 / 16)?;
        let (base_size, size) = (varint(|| next(&mut delta))?, varint(|| next(&mut delta))?);
        if !self.admit(size)? {
            return Ok(None);
        }
        let mut data = Vec::with_capacity(size as usize);
        while let Ok(command) = next(&mut delta) {
            let piece = if command & 0x80 == 0 {
                delta.split_off(..usize::from(command)).filter(|piece| !piece.is_empty())
            } else {
                let mut fields = [0; 8];
                for bit in (0..7).filter(|bit| command & (1 << bit) != 0) {
                    fields[bit] = next(&mut delta)?;
                }
                let fields = u64::from_le_bytes(fields);
                let (start, length) = (fields as u32 as usize, (fields >> 32) as usize);
                base.get(start..)
                    .and_then(|rest| rest.get(..if length == 0 { 0x10000 } else { length }))
            };
            data.extend_from_slice(
                piece
                    .filter(|piece| (data.len() + piece.len()) as u64 <= size)
                    .ok_or_else(broken)?,
            );
        }
        let whole = data.len() as u64 == size && base.len() as u64 == base_size;
        if whole { Ok(Some((kind, data))) } else { Err(broken()) }
    }

    /// How far back an offset delta's base starts.
    fn distance(&mut self) -> Result<u64, Failure> {
        let mut distance = 0;
        for _ in 0..8 {
            let [byte] = self.bytes()?;
            distance = distance << 7 | u64::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Ok(distance);
            }
            distance += 1;
        }
        Err(broken())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Failure> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.offset += N as u64;
        Ok(bytes)
    }
}

fn varint(mut next: impl FnMut() -> Result<u8, Failure>) -> Result<u64, Failure> {
    let mut value = 0;
    for shift in (0..63).step_by(7) {
        let byte = next()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    Err(broken())
}

fn broken() -> Failure {
    Failure::protocol("its pack is damaged")
}
