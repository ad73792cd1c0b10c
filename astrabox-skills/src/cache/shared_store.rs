//! The cache's second tier: an object store that a fleet's caches share.
//!
//! It holds the same indexes and packs, under names that only the fleet's salt gives. An index is
//! sealed with the salt, and has the digest of every content, so nothing in the store is trusted.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use astrabox_core::files::Digest;
use astrabox_core::secret::{ExposeSecret, SecretString};
use futures_util::StreamExt;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::eviction::{INDEX, PACK};
use super::index::{INDEX_BYTES, Index};
use super::pack::Pack;
use super::{BUCKET, Bundle, Cache, EntryKey};

/// How long the store may be silent, and how long it may take to accept one part.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const PART_TIME: Duration = Duration::from_secs(60);
/// How long it is left alone after a failure, so that an outage doesn't slow every fetch.
const PAUSE: Duration = Duration::from_secs(15);
/// How often an upload is tried in the background, which takes about an hour.
const UPLOAD_ATTEMPTS: u32 = 8;
/// A pack is moved in parts of this size. S3 wants at least 5 MiB.
const PART_BYTES: u64 = 8 << 20;
/// How many keys are remembered to be in the store.
const REMEMBERED_KEYS: usize = 100_000;

pub(super) struct SharedStore {
    store: Arc<dyn ObjectStore>,
    pub salt: Digest,
    /// The indexes that this process has seen there, or is sending.
    present: Mutex<HashSet<Digest>>,
    last_failure: Mutex<Option<Instant>>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("it isn't there")]
    Absent,
    #[error("it is damaged, or wasn't written with this salt")]
    Untrusted,
    #[error("the store doesn't answer")]
    Silent,
    #[error(transparent)]
    Store(object_store::Error),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl Cache {
    /// Adds a second tier, which all the caches of a fleet share. What one has fetched, the others
    /// take from there, also when its host is down or gone. If the store fails, they ask the host.
    ///
    /// `salt` is a secret of the fleet's, such as 32 random bytes in hexadecimal. It hides which
    /// repositories and credentials the entries are for, and shows that the fleet wrote them. It
    /// doesn't encrypt them.
    pub fn with_shared_store(self, store: Arc<dyn ObjectStore>, salt: &SecretString) -> Self {
        let salt = Digest::of_parts(["the salt of a fleet's caches", salt.expose_secret()]);
        let shared =
            SharedStore { store, salt, present: Mutex::default(), last_failure: Mutex::default() };
        Self { shared_store: Some(Arc::new(shared)), ..self }
    }

    /// Whether the shared store has failed lately, and is better not asked first.
    pub(crate) fn is_shared_store_paused(&self) -> bool {
        self.shared_store.as_ref().is_some_and(|shared| shared.is_paused())
    }

    /// Copies an entry from the shared store, if it is there. Returns whether it was.
    pub(crate) async fn download(&self, key: EntryKey) -> bool {
        let Some(shared) = &self.shared_store else { return false };
        let downloaded = shared.download(key, self).instrument(info_span!("shared_store")).await;
        downloaded.inspect_err(|error| shared.note(error)).is_ok()
    }

    /// Sends the shared store what it lacks of a bundle that has just been fetched. If it can't
    /// take that now, it is tried again in the background.
    pub(crate) async fn upload(&self, bundle: &Arc<Bundle>) {
        let Some(shared) = &self.shared_store else { return };
        if shared.is_paused() || !shared.try_upload(bundle).await {
            self.upload_later(bundle);
        }
    }

    /// A bundle that was cached already may never have reached the store, or have expired there.
    /// Each process sees to that once, in the background.
    pub(crate) fn upload_later(&self, bundle: &Arc<Bundle>) {
        if let Some(shared) = &self.shared_store
            && shared.remember(bundle.index.key)
        {
            tokio::spawn(shared.clone().keep_uploading(bundle.clone()));
        }
    }
}

impl SharedStore {
    async fn download(&self, key: EntryKey, cache: &Cache) -> Result<(), Error> {
        let object = in_time(ANSWER_TIME, self.store.get(&self.path(key.at_pin, INDEX))).await?;
        if object.meta.size > INDEX_BYTES {
            return Err(Error::Untrusted);
        }
        let sealed = in_time(PART_TIME, object.bytes()).await?;
        let salt = self.salt;
        let index = unblock(move || Ok(Index::unseal(&sealed, key.at_pin, salt.as_ref()))).await?;
        let index = Arc::new(index.map_err(|_| Error::Untrusted)?);
        for position in 0..index.packs.len() {
            let downloaded = self.download_pack(&index, position, cache).await;
            if let Err(Error::Untrusted) = downloaded {
                self.delete_pack(index.packs[position].0).await;
            }
            downloaded?;
        }
        self.remember(key.at_pin);
        let cache = cache.clone();
        unblock(move || cache.put_index(&key, &index).map(|bytes| cache.count_added(bytes))).await
    }

    async fn download_pack(
        &self,
        index: &Arc<Index>,
        position: usize,
        cache: &Cache,
    ) -> Result<(), Error> {
        let (key, size) = index.packs[position];
        let stage = {
            let index = index.clone();
            let cache = cache.clone();
            move || match cache.open_pack(&index, position) {
                Ok(_) => Ok(None),
                Err(_) => {
                    cache.with_room(size, |directory| NamedTempFile::new_in(directory)).map(Some)
                }
            }
        };
        let Some(staged) = unblock(stage).await? else { return Ok(()) };
        let staged = self.receive(key, size, staged).await?;

        let index = index.clone();
        let cache = cache.clone();
        let commit = move || {
            let is_sound = Pack::commit(staged, key, size, &cache)?
                .verify_all(index.contents_in(position))
                .is_ok();
            cache.count_added(size);
            Ok(is_sound)
        };
        if unblock(commit).await? { Ok(()) } else { Err(Error::Untrusted) }
    }

    async fn receive(
        &self,
        key: Digest,
        size: u64,
        mut file: NamedTempFile,
    ) -> Result<NamedTempFile, Error> {
        let mut chunks =
            in_time(ANSWER_TIME, self.store.get(&self.path(key, PACK))).await?.into_stream();
        let mut left = size;
        let mut part = Vec::new();
        while left > 0 {
            let chunk = in_time(ANSWER_TIME, async { chunks.next().await.transpose() }).await?;
            let chunk = chunk.ok_or(Error::Untrusted)?;
            left = left.checked_sub(chunk.len() as u64).ok_or(Error::Untrusted)?;
            part.extend_from_slice(&chunk);
            if left == 0 || part.len() as u64 >= PART_BYTES {
                let part = std::mem::take(&mut part);
                file = unblock(move || file.write_all(&part).map(|()| file)).await?;
            }
        }
        Ok(file)
    }

    /// Removes a pack that can't be used, so that the next upload replaces it.
    async fn delete_pack(&self, key: Digest) {
        // If it stays, every cache goes on asking the source's host.
        let _ = in_time(ANSWER_TIME, self.store.delete(&self.path(key, PACK))).await;
    }

    /// Tries until the store has the bundle, with ever longer waits. If it gives up, the bundle's
    /// next use starts over.
    async fn keep_uploading(self: Arc<Self>, bundle: Arc<Bundle>) {
        for attempt in 0..UPLOAD_ATTEMPTS {
            if attempt > 0 || self.is_paused() {
                tokio::time::sleep(PAUSE * 2_u32.pow(attempt)).await;
            }
            if self.try_upload(&bundle).await {
                return;
            }
        }
        self.present.lock().remove(&bundle.index.key);
    }

    /// Returns whether the store has the bundle now.
    async fn try_upload(&self, bundle: &Bundle) -> bool {
        let uploaded = self.upload(bundle).instrument(info_span!("upload")).await;
        uploaded.inspect_err(|error| self.note(error)).is_ok()
    }

    /// The index goes last, so that whoever finds it finds its packs.
    async fn upload(&self, bundle: &Bundle) -> Result<(), Error> {
        for pack in &bundle.packs {
            let path = self.path(pack.key, PACK);
            match in_time(ANSWER_TIME, self.store.head(&path)).await {
                Ok(found) if found.size == pack.size => {}
                Ok(_) | Err(Error::Absent) => self.send(pack, &path).await?,
                Err(error) => return Err(error),
            }
        }
        let sealed = bundle.index.seal(self.salt.as_ref())?;
        in_time(PART_TIME, self.store.put(&self.path(bundle.index.key, INDEX), sealed.into()))
            .await?;
        self.remember(bundle.index.key);
        Ok(())
    }

    async fn send(&self, pack: &Arc<Pack>, path: &Path) -> Result<(), Error> {
        if pack.size <= PART_BYTES {
            return in_time(PART_TIME, self.store.put(path, part_at(pack, 0).await?.into()))
                .await
                .map(drop);
        }
        let mut upload = in_time(ANSWER_TIME, self.store.put_multipart(path)).await?;
        let sent = send_parts(pack, &mut *upload).await;
        if sent.is_err() {
            // If this fails too, the store's own expiry removes the parts.
            let _ = in_time(ANSWER_TIME, upload.abort()).await;
        }
        sent
    }

    fn path(&self, key: Digest, extension: &str) -> Path {
        Path::from_iter([BUCKET, &format!("{}.{extension}", Digest::of_parts([self.salt, key]))])
    }

    /// Returns whether the key is new.
    fn remember(&self, key: Digest) -> bool {
        let mut present = self.present.lock();
        if present.len() >= REMEMBERED_KEYS {
            present.clear();
        }
        present.insert(key)
    }

    fn is_paused(&self) -> bool {
        self.last_failure.lock().is_some_and(|failed| failed.elapsed() < PAUSE)
    }

    fn note(&self, error: &Error) {
        match error {
            Error::Absent => return,
            Error::Silent | Error::Store(_) => *self.last_failure.lock() = Some(Instant::now()),
            Error::Untrusted | Error::Disk(_) => {}
        }
        tracing::warn!(%error, "an entry can't be had from, or given to, the shared store");
    }
}

async fn send_parts(pack: &Arc<Pack>, upload: &mut dyn MultipartUpload) -> Result<(), Error> {
    for offset in (0..pack.size).step_by(PART_BYTES as usize) {
        let part = part_at(pack, offset).await?;
        in_time(PART_TIME, upload.put_part(part.into())).await?;
    }
    in_time(PART_TIME, upload.complete()).await.map(drop)
}

async fn part_at(pack: &Arc<Pack>, offset: u64) -> Result<Vec<u8>, Error> {
    let pack = pack.clone();
    unblock(move || pack.read(offset, PART_BYTES.min(pack.size - offset))).await
}

async fn in_time<T>(
    time: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T, Error> {
    match tokio::time::timeout(time, request).await.map_err(|_| Error::Silent)? {
        Ok(answer) => Ok(answer),
        Err(object_store::Error::NotFound { .. }) => Err(Error::Absent),
        Err(error) => Err(Error::Store(error)),
    }
}

async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(io::Error::other)??)
}
