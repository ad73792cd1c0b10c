//! Sources under the embedder's local root: plain directories, git repositories and archives.

mod directory;
mod ignored;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use astrabox_core::audit::FetchedFrom;
use astrabox_core::diagnostic::{Code, Invalid};
use astrabox_core::files::Digest;
use astrabox_core::internal::{SourceRequest, Storage};
use astrabox_core::net::{Revision, Source};
use bytes::Bytes;
use git2::{ObjectType, Oid, RepositoryOpenFlags};

use crate::access::Access;
use crate::budget::Budget;
use crate::cache::{Cache, EntryKey, KnownContents, NewBundle};
use crate::failure::Failure;
use crate::fetched::Fetched;
use crate::lock::Locked;
use crate::source::archive::Packed;
use crate::source::files::{FileSource, NodeId};
use crate::source::git::{self, CommitFiles, ObjectStore, object_id};
use crate::source::http::Route;
use crate::source::walk::{Selection, Walker};
use directory::Directory;
use ignored::WorkTree;

/// A directory or an archive under the local root, with every link in its path resolved.
pub(crate) struct LocalSource {
    root: PathBuf,
    path: PathBuf,
}

/// Reads what one Agent wants of a [`LocalSource`]. All of it blocks.
pub(crate) struct LocalReader<'a> {
    source: &'a LocalSource,
    cache: &'a Cache,
    budget: &'a Arc<Budget>,
    /// Read when the first request needs it.
    work_tree: Option<WorkTree>,
}

impl LocalSource {
    /// One outside the root and one that doesn't exist fail alike, so that an Agent's author learns
    /// nothing of the host.
    pub(crate) fn locate(
        root: Option<&Path>,
        path: &Path,
        source: &Source,
    ) -> Result<Self, Failure> {
        let unsupported = |message, help| {
            Failure::Other(Code::SkillSourceUnsupported, Invalid::new(message, help))
        };
        let root = root.ok_or_else(|| {
            let help =
                "use an `https://` URL, or have the embedder name a local root (`--local-root`)";
            unsupported("local sources are turned off", help)
        })?;
        if let Ok(root) = root.canonicalize()
            && let Ok(path) = root.join(path).canonicalize()
            && path.starts_with(&root)
            && (path.is_dir() || (path.is_file() && source.is_archive()))
        {
            return Ok(Self { root, path });
        }
        let help = "give a path inside it, where a relative one starts; an archive is a zip, or a tar with or \
                    without gzip";
        Err(unsupported("there is no such directory or archive under the local root", help))
    }

    pub(crate) fn reader<'a>(
        &'a self,
        cache: &'a Cache,
        budget: &'a Arc<Budget>,
    ) -> LocalReader<'a> {
        LocalReader { source: self, cache, budget, work_tree: None }
    }

    fn is_bare_repository(&self) -> bool {
        self.path.join("HEAD").is_file() && self.path.join("objects").is_dir()
    }
}

impl LocalReader<'_> {
    pub(crate) fn read(
        &mut self,
        request: &SourceRequest,
        access: &Access,
    ) -> Result<Fetched, Failure> {
        if self.source.path.is_file() {
            return self.read_archive(request, access.locked(request)?);
        }
        if request.source.revision != Revision::Default || self.source.is_bare_repository() {
            return self.read_commit(request, access.locked(request)?);
        }
        let work_tree = match self.work_tree.take() {
            Some(work_tree) => work_tree,
            None => WorkTree::around(&self.source.path, &self.source.root)?,
        };
        let fetched = Directory::open(&work_tree, &request.source.path)
            .and_then(|files| self.select(&files, NodeId::ROOT, request, None));
        self.work_tree = Some(work_tree);
        fetched
    }

    fn read_archive(
        &self,
        request: &SourceRequest,
        locked: Option<Locked>,
    ) -> Result<Fetched, Failure> {
        let packed = Packed::copy_of(std::fs::File::open(&self.source.path)?, self.cache)?;
        let locked = Locked::at_digest(&packed.digest, locked)?;
        let archive = packed.unpack(self.cache, self.budget)?;
        let root = archive.root_for(&request.want, &request.source.path);
        self.select(&archive, root, request, Some(locked))
    }

    fn read_commit(
        &self,
        request: &SourceRequest,
        locked: Option<Locked>,
    ) -> Result<Fetched, Failure> {
        let flags = RepositoryOpenFlags::NO_SEARCH;
        let repository =
            git2::Repository::open_ext(&self.source.path, flags, [""; 0]).map_err(|_| {
                let help = "leave the revision out to take its files as they are";
                Failure::not_found("the directory is no git repository", help)
            })?;
        let commit_of =
            |name: &str| Some(repository.find_reference(name).ok()?.peel_to_commit().ok()?.id());
        let locked = match locked {
            Some(locked) => locked,
            None => git::resolve(&request.source.revision, &commit_of)?,
        };
        let objects = repository.odb().map_err(|error| {
            let message = format!("the repository can't be read: {}", error.message());
            Failure::permanent(message, "check it with `git fsck`")
        })?;
        let known = KnownContents::default();
        let files = CommitFiles::open(&objects, &known, object_id(&locked.pin)?)?;
        let files = files.ok_or_else(|| {
            Failure::not_found("the repository has no such commit", "check the id")
        })?;
        self.select(&files, NodeId::ROOT, request, Some(locked))
    }

    fn select(
        &self,
        source: &dyn FileSource,
        root: NodeId,
        request: &SourceRequest,
        locked: Option<Locked>,
    ) -> Result<Fetched, Failure> {
        let mut selection = Selection::new(request, request.source.path.clone());
        let file_list = Walker::new(source, self.budget).select(root, &mut selection)?;
        if !file_list.missing.is_empty() {
            let message = "the repository lacks some of its objects";
            return Err(Failure::permanent(message, "use a whole clone"));
        }
        let unnamed = Digest::of("");
        let new = NewBundle {
            key: EntryKey { scope: unnamed, at_any_pin: unnamed, at_pin: unnamed },
            file_list: &file_list,
            source,
            known: &KnownContents::default(),
            route: &Route::default(),
        };
        let bundle = Arc::new(new.uncached(self.cache)?);
        let storage: Arc<dyn Storage> = bundle.clone();
        Ok(Fetched::new(request, &bundle, &storage, locked, FetchedFrom::Local, self.budget))
    }
}

impl ObjectStore for git2::Odb<'_> {
    fn size(&self, id: Oid) -> Option<u64> {
        self.read_header(id).ok().map(|(size, _)| size as u64)
    }

    fn object(&self, id: Oid) -> Result<Option<(ObjectType, Bytes)>, Failure> {
        Ok(self.read(id).ok().map(|object| (object.kind(), Bytes::copy_from_slice(object.data()))))
    }
}
