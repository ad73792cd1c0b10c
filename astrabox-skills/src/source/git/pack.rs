//! Reads a pack (gitformat-pack) as it arrives.
//!
//! libgit2's indexer would write the pack to disk, inflate each object twice, and allocate whatever
//! size a delta claims. Here each size is checked before it is believed.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};

use astrabox_core::limits;
use flate2::{Decompress, FlushDecompress, Status};
use git2::{ObjectType, Oid};

use super::delta;
use super::objects::{LARGE_OBJECT, ObjectData, Objects};
use super::store::{ID_BYTES, ObjectStore};
use crate::budget::Cost;
use crate::failure::Failure;

/// The types of a pack's entries.
const COMMIT: u8 = 1;
const TREE: u8 = 2;
const BLOB: u8 = 3;
const TAG: u8 = 4;
const OFS_DELTA: u8 = 6;
const REF_DELTA: u8 = 7;

/// Set in each byte of a number but its last.
const MORE_BYTES: u8 = 0x80;

/// How far a speculative pack may expand.
const SPECULATIVE_BYTES: u64 = 2 << 20;

/// What a pack was asked to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PackScope {
    /// Only what is wanted, so an object that is too large is an error.
    OnlyWanted,
    /// Trees, and changed files that may not be wanted. It is worth reading only while it is small.
    Speculative,
    /// A whole commit or history. An object that is too large may not matter, and is dropped.
    Unfiltered,
}

/// Adds a pack's objects.
pub(super) fn read(
    input: impl BufRead,
    objects: &mut Objects,
    scope: PackScope,
) -> Result<(), Failure> {
    let mut pack = Pack {
        input,
        offset: 0,
        inflater: Decompress::new(true),
        buffer: vec![0; 1 << 16],
        scope,
        unpacked: 0,
        objects,
        ids: HashMap::new(),
        waiting: HashMap::new(),
    };
    let [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, count @ ..] = pack.bytes::<12>()? else {
        return Err(damaged());
    };
    let count = u32::from_be_bytes(count);
    pack.objects.budget.spend(Cost::Objects, count.into())?;
    // The checksum that follows adds nothing: every object is found by its own hash.
    for _ in 0..count {
        pack.entry()?;
    }
    Ok(())
}

/// What an entry of a pack holds.
enum EntryKind {
    Object(ObjectType),
    Delta(Base),
}

/// The object that a delta edits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    /// The object at this offset of the pack.
    At(u64),
    /// The object with this id, which may come later.
    Id(Oid),
}

struct Pack<'a, R> {
    input: R,
    offset: u64,
    inflater: Decompress,
    buffer: Vec<u8>,
    scope: PackScope,
    unpacked: u64,
    objects: &'a mut Objects,
    /// Each object so far, by its offset.
    ids: HashMap<u64, Oid>,
    /// Deltas whose base is yet to come, with their own offsets.
    waiting: HashMap<Base, Vec<(u64, ObjectData)>>,
}

impl<R: BufRead> Pack<'_, R> {
    fn entry(&mut self) -> Result<(), Failure> {
        let offset = self.offset;
        let (kind, size) = self.entry_header()?;
        let Some(content) = self.inflate(size)? else { return Ok(()) };
        let id = match kind {
            EntryKind::Object(kind) => {
                let memory = self.objects.memory.clone();
                let _guard = memory.lock_if_large(size);
                Some(self.objects.insert(kind, content)?)
            }
            EntryKind::Delta(base) => match self.find(base) {
                Some(base) => self.patch(base, &content)?,
                None => {
                    let delta = self.objects.keep(content)?;
                    self.waiting.entry(base).or_default().push((offset, delta));
                    None
                }
            },
        };
        id.map_or(Ok(()), |id| self.arrived(offset, id))
    }

    /// An entry's kind, and its size once it is inflated.
    fn entry_header(&mut self) -> Result<(EntryKind, u64), Failure> {
        let offset = self.offset;
        let [first] = self.bytes()?;
        let mut size = u64::from(first & 0x0f);
        if first & MORE_BYTES != 0 {
            let high = delta::varint(|| self.bytes().map(|[byte]| byte))?;
            size |= high.and_then(|high| high.checked_mul(16)).ok_or_else(damaged)?;
        }
        let kind = match (first >> 4) & 7 {
            COMMIT => EntryKind::Object(ObjectType::Commit),
            TREE => EntryKind::Object(ObjectType::Tree),
            BLOB => EntryKind::Object(ObjectType::Blob),
            TAG => EntryKind::Object(ObjectType::Tag),
            OFS_DELTA => {
                let base = offset.checked_sub(self.distance()?).ok_or_else(damaged)?;
                EntryKind::Delta(Base::At(base))
            }
            REF_DELTA => {
                let base = Oid::from_bytes(&self.bytes::<ID_BYTES>()?).map_err(|_| damaged())?;
                EntryKind::Delta(Base::Id(base))
            }
            _ => return Err(damaged()),
        };
        Ok((kind, size))
    }

    /// Records an object, and then applies every delta that waited for it.
    fn arrived(&mut self, offset: u64, id: Oid) -> Result<(), Failure> {
        let mut arrived = vec![(offset, id)];
        while let Some((offset, id)) = arrived.pop() {
            self.ids.insert(offset, id);
            let waiting = [Base::At(offset), Base::Id(id)].map(|base| self.waiting.remove(&base));
            for (offset, delta) in waiting.into_iter().flatten().flatten() {
                arrived.extend(self.patch(id, &delta)?.map(|result| (offset, result)));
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
        if !keep && self.scope == PackScope::OnlyWanted {
            return Err(Failure::file_too_large());
        }
        self.spend(size)?;
        self.objects.skipped |= !keep;
        Ok(keep)
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Failure> {
        self.objects.budget.spend(Cost::UnpackedBytes, bytes)?;
        self.unpacked += bytes;
        let limit = match self.scope {
            PackScope::OnlyWanted => limits::TOTAL_BYTES,
            PackScope::Speculative => SPECULATIVE_BYTES,
            PackScope::Unfiltered => return Ok(()),
        };
        if self.unpacked > limit {
            let limit = limit >> 20;
            return Err(Failure::limit(format!("what the server sends expands past {limit} MiB")));
        }
        Ok(())
    }

    /// An entry's content. `None` if it is too large to keep.
    fn inflate(&mut self, size: u64) -> Result<Option<ObjectData>, Failure> {
        if !self.admit(size)? {
            return self.inflate_to(size, &mut io::sink()).map(|()| None);
        }
        if size > LARGE_OBJECT {
            let extent = self.objects.reserve(size)?;
            self.inflate_to(size, &mut extent.writer())?;
            return Ok(Some(ObjectData::Disk(extent)));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        self.inflate_to(size, &mut bytes)?;
        Ok(Some(ObjectData::Memory(bytes.into())))
    }

    /// Fails unless the next zlib stream holds exactly `size` bytes.
    fn inflate_to(&mut self, size: u64, to: &mut impl Write) -> Result<(), Failure> {
        self.inflater.reset(true);
        loop {
            let input = self.input.fill_buf()?;
            let read_before = self.inflater.total_in();
            let written_before = self.inflater.total_out();
            let status = self.inflater.decompress(input, &mut self.buffer, FlushDecompress::None);
            let status = status.map_err(|_| damaged())?;
            let read = self.inflater.total_in() - read_before;
            let total = self.inflater.total_out();
            self.input.consume(read as usize);
            self.offset += read;
            let has_ended = status == Status::StreamEnd;
            let is_stuck = !has_ended && read == 0 && total == written_before;
            if total > size || is_stuck || (has_ended && total < size) {
                return Err(damaged());
            }
            to.write_all(&self.buffer[..(total - written_before) as usize])?;
            if has_ended {
                return Ok(());
            }
        }
    }

    /// Files the result of a delta. `None` if it is too large to keep.
    fn patch(&mut self, base: Oid, delta: &ObjectData) -> Result<Option<Oid>, Failure> {
        let (kind, base) = self.objects.get(base).ok_or_else(damaged)?;
        // Many tiny deltas on one huge base cost time, though they add no bytes.
        self.spend(base.size() / 16)?;
        let size = delta::result_size(&delta.start(delta::HEADER_BYTES)?).map_err(|_| damaged())?;
        if !self.admit(size)? {
            return Ok(None);
        }
        let memory = self.objects.memory.clone();
        let _guard = memory.lock_if_large(size.max(base.size()).max(delta.size()));
        let result = delta::apply(&base.load()?, &delta.load()?).map_err(|_| damaged())?;
        self.objects.insert(kind, ObjectData::Memory(result.into())).map(Some)
    }

    /// How far back an offset delta's base starts.
    fn distance(&mut self) -> Result<u64, Failure> {
        let mut distance = 0;
        for _ in 0..8 {
            let [byte] = self.bytes()?;
            distance = distance << 7 | u64::from(byte & !MORE_BYTES);
            if byte & MORE_BYTES == 0 {
                return Ok(distance);
            }
            distance += 1;
        }
        Err(damaged())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Failure> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.offset += N as u64;
        Ok(bytes)
    }
}

fn damaged() -> Failure {
    Failure::protocol("its pack is damaged")
}
