//! Trees of files, as Skills and plugins are.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::{Digest, File, RelPath};

/// Regular files by path. Links are resolved before a tree is made.
#[derive(Clone, Debug, Default)]
pub struct FileTree(BTreeMap<RelPath, File>);

impl FileTree {
    /// The file at a path.
    pub fn get(&self, path: &str) -> Option<&File> {
        self.0.get(path)
    }

    /// Adds a file, in place of whatever stands at, above or below its path.
    pub fn insert(&mut self, path: RelPath, file: File) {
        self.remove(path.as_str());
        for ancestor in path.ancestors() {
            self.0.remove(&ancestor);
        }
        self.0.insert(path, file);
    }

    /// Removes a file or a directory, and says whether there was one.
    pub fn remove(&mut self, path: &str) -> bool {
        let below: Vec<RelPath> = self.below(path).map(|(path, _)| path.clone()).collect();
        for path in &below {
            self.0.remove(path);
        }
        self.0.remove(path).is_some() || !below.is_empty()
    }

    /// Keeps only the files whose paths are `wanted`.
    pub fn retain(&mut self, mut wanted: impl FnMut(&RelPath) -> bool) {
        self.0.retain(|path, _| wanted(path));
    }

    /// Whether there is any file in a directory, at any depth.
    pub fn has_directory(&self, directory: &str) -> bool {
        self.below(directory).next().is_some()
    }

    /// Every file, in the order of their paths.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&RelPath, &File)> {
        self.0.iter()
    }

    /// The files at any depth in a directory, with their whole paths.
    pub fn below(&self, directory: &str) -> impl Iterator<Item = (&RelPath, &File)> + use<'_> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        let from = self.0.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.take_while(move |(path, _)| path.as_str().starts_with(&prefix))
    }

    /// A directory as a tree of its own.
    pub fn subtree(&self, directory: &RelPath) -> Self {
        let inside = self.below(directory.as_str());
        inside.filter_map(|(path, file)| Some((path.strip(directory)?, file.clone()))).collect()
    }

    /// This tree, moved into a directory.
    pub fn inside(&self, directory: &RelPath) -> Self {
        self.iter().map(|(path, file)| (directory.join(path), file.clone())).collect()
    }

    /// The size of all files together.
    pub fn size(&self) -> u64 {
        self.0.values().map(File::size).sum()
    }

    /// A digest of every path, mode and content.
    pub fn digest(&self) -> Digest {
        // Hashed in one piece, which lets BLAKE3 work on several blocks at once.
        let mut listing = Vec::new();
        for (path, file) in self.iter() {
            listing.extend_from_slice(path.as_str().as_bytes());
            listing.extend_from_slice(&[0, u8::from(file.executable)]);
            listing.extend_from_slice(file.digest().as_ref());
        }
        Digest::of(listing)
    }
}

impl FromIterator<(RelPath, File)> for FileTree {
    fn from_iter<I: IntoIterator<Item = (RelPath, File)>>(files: I) -> Self {
        Self(BTreeMap::from_iter(files))
    }
}
