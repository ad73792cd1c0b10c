//! Sources under the embedder's local root: plain directories, and git repositories.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use astrabox_core::{Code, File, Invalid, Revision, limits};
use bytes::Bytes;
use cap_std::fs::{Dir, MetadataExt};
use git2::{ObjectType, Oid, RepositoryOpenFlags};

use crate::failure::Failure;
use crate::git::{Entry, Mode, Store, root_tree};
use crate::lock::Pin;
use crate::select::Selection;
use crate::{Fetched, Request};

/// The real path of a local source. One outside the root and one that doesn't exist read the same,
/// so that an Agent's author learns nothing of the host.
pub(crate) fn locate(root: Option<&Path>, path: &Path) -> Result<PathBuf, Failure> {
    let unsupported =
        |message, help| Failure::Other(Code::SkillSourceUnsupported, Invalid::new(message, help));
    let root = root.ok_or_else(|| {
        unsupported(
            "local sources are turned off",
            "use an `https://` URL, or have the embedder name a local root (`--local-root`)",
        )
    })?;
    let real = root.canonicalize().and_then(|root| Ok((root.join(path).canonicalize()?, root)));
    let inside = real.ok().filter(|(real, root)| real.starts_with(root) && real.is_dir());
    inside.map(|(real, _)| real).ok_or_else(|| {
        unsupported(
            "there is no such directory under the local root",
            "give a path inside it; a relative one starts there",
        )
    })
}

pub(crate) fn read(
    directory: &Path,
    request: &Request,
    locked: Option<Pin>,
) -> Result<Fetched, Failure> {
    let failed = |error: git2::Error| {
        Failure::lasting(
            format!("the repository can't be read: {}", error.message()),
            "check it with `git fsck`",
        )
    };
    let revision = &request.source.revision;
    let bare = directory.join("HEAD").is_file() && directory.join("objects").is_dir();
    if *revision == Revision::Default && !bare {
        let files = Directory {
            dir: Dir::open_ambient_dir(directory, cap_std::ambient_authority())?,
            paths: RefCell::default(),
        };
        return select(&files, files.id(PathBuf::from("."))?, request, None);
    }
    let repository = git2::Repository::open_ext(directory, RepositoryOpenFlags::NO_SEARCH, [""; 0])
        .map_err(|_| {
            Failure::lasting(
                "the directory is no git repository",
                "leave the revision out to take its files as they are",
            )
        })?;
    let pin = match locked {
        Some(pin) => pin,
        None => Pin::resolve(revision, &|name| {
            Some(repository.find_reference(name).ok()?.peel_to_commit().ok()?.id())
        })?,
    };
    let objects = repository.odb().map_err(failed)?;
    let root = root_tree(&objects, pin.id()?)?
        .ok_or_else(|| Failure::lasting("the repository has no such commit", "check the id"))?;
    select(&objects, root, request, Some(pin))
}

fn select(
    store: &dyn Store,
    root: Oid,
    request: &Request,
    pin: Option<Pin>,
) -> Result<Fetched, Failure> {
    let selection =
        Selection::of(store, &mut Default::default(), root, request.want, &request.source.path)?;
    if !selection.missing.is_empty() {
        return Err(Failure::lasting(
            "the repository lacks some of its objects",
            "use a whole clone",
        ));
    }
    let files = selection.contents(store).map(|content| {
        let (path, executable, bytes) = content?;
        let mut file = File::new(bytes);
        file.executable = executable;
        Ok((path.clone(), file))
    });
    Ok(Fetched {
        request: request.clone(),
        files: files.collect::<Result<_, Failure>>()?,
        roots: selection.roots.clone(),
        pin,
        hops: Vec::new(),
    })
}

fn too_large() -> Failure {
    Failure::limit(format!("a file is larger than {} MiB", limits::FILE_BYTES >> 20))
}

impl Store for git2::Odb<'_> {
    fn object(&self, id: Oid) -> Result<Option<(ObjectType, Bytes)>, Failure> {
        if self.read_header(id).is_ok_and(|(size, _)| size as u64 > limits::FILE_BYTES) {
            return Err(too_large());
        }
        Ok(self.read(id).ok().map(|object| (object.kind(), Bytes::copy_from_slice(object.data()))))
    }

    fn has(&self, id: Oid) -> bool {
        self.exists(id)
    }
}

/// A directory's files as if they were a commit's, each under an id made from its path.
struct Directory {
    dir: Dir,
    paths: RefCell<HashMap<Oid, PathBuf>>,
}

impl Directory {
    fn id(&self, path: PathBuf) -> Result<Oid, Failure> {
        let id = Oid::hash_object(ObjectType::Blob, path.as_os_str().as_bytes())
            .map_err(std::io::Error::other)?;
        self.paths.borrow_mut().insert(id, path);
        Ok(id)
    }
}

impl Store for Directory {
    fn object(&self, id: Oid) -> Result<Option<(ObjectType, Bytes)>, Failure> {
        let Some(path) = self.paths.borrow().get(&id).cloned() else { return Ok(None) };
        let mut bytes = Vec::new();
        if let Ok(target) = self.dir.read_link_contents(&path) {
            bytes.extend(target.as_os_str().as_bytes());
        } else {
            self.dir.open(&path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
        }
        if bytes.len() as u64 > limits::FILE_BYTES {
            Err(too_large())
        } else {
            Ok(Some((ObjectType::Blob, bytes.into())))
        }
    }

    fn has(&self, _: Oid) -> bool {
        true
    }

    fn tree(&self, id: Oid) -> Result<Option<Vec<Entry>>, Failure> {
        let Some(path) = self.paths.borrow().get(&id).cloned() else { return Ok(None) };
        let mut entries = Vec::new();
        for entry in self.dir.read_dir(&path)? {
            let (metadata, name) =
                entry.and_then(|entry| Ok((entry.metadata()?, entry.file_name())))?;
            let mode = match metadata.file_type() {
                _ if name == ".git" => continue,
                kind if kind.is_dir() => Mode::Directory,
                kind if kind.is_symlink() => Mode::Link,
                kind if kind.is_file() => Mode::File { executable: metadata.mode() & 0o100 != 0 },
                // Git wouldn't hold a socket or a FIFO either.
                _ => continue,
            };
            entries.push(Entry {
                name: name.as_bytes().to_vec(),
                mode,
                id: self.id(path.join(name))?,
            });
        }
        Ok(Some(entries))
    }
}
