//! Finds the wanted directories in a commit and lists their files, with links resolved inside it.
//!
//! The walk runs on whatever objects have arrived, and says which it still lacks. That is what
//! makes the second request: it asks for exactly those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use astrabox_core::{PackageKind, RelPath, limits};
use bytes::Bytes;
use git2::{ObjectType, Oid};

use crate::Want;
use crate::failure::Failure;
use crate::git::{Entry, Mode, Store};
use crate::plugin::Marketplace;

/// Tree entries that one walk may look at. A few small trees that hold each other can stand for
/// billions.
const STEPS: usize = 10 * limits::FILES;

/// Trees that are parsed already, each sorted by name.
pub(crate) type Trees = HashMap<Oid, Rc<Vec<Entry>>>;

#[derive(Default)]
pub(crate) struct Selection {
    /// Each Skill's or plugin's directory.
    pub roots: Vec<RelPath>,
    files: BTreeMap<RelPath, (Oid, bool)>,
    /// Unless this is empty, the rest is incomplete.
    pub missing: BTreeSet<Oid>,
}

impl Selection {
    pub(crate) fn of(
        store: &dyn Store,
        trees: &mut Trees,
        root: Oid,
        want: Want,
        path: &RelPath,
    ) -> Result<Self, Failure> {
        let root = Node { real: RelPath::ROOT, mode: Mode::Directory, id: root };
        let mut walk =
            Walk { store, root, trees, steps: 0, seen: BTreeSet::new(), found: Self::default() };
        match (walk.lookup(path)?, want) {
            (Found::Pending, _) => {}
            (Found::Node(node), Want::Skills) if node.mode == Mode::Directory => {
                walk.skills(path, &node, !path.is_root())?
            }
            (Found::Node(node), Want::Plugins(kind)) if node.mode == Mode::Directory => {
                walk.plugins(path, &node, kind)?
            }
            _ => {
                return Err(Failure::content(
                    format!("there is no directory `{path}`"),
                    "check the path, and the revision",
                ));
            }
        }
        Ok(walk.found)
    }

    /// Each file's path, whether it is executable, and its content.
    pub(crate) fn contents<'a>(
        &'a self,
        store: &'a dyn Store,
    ) -> impl Iterator<Item = Result<(&'a RelPath, bool, Bytes), Failure>> {
        let mut total = 0;
        self.files.iter().map(move |(path, (id, executable))| {
            let bytes = store
                .expect(*id, ObjectType::Blob)?
                .ok_or_else(|| Failure::protocol("a file is missing"))?;
            total += bytes.len() as u64;
            if total > limits::TOTAL_BYTES {
                return Err(Failure::limit(format!(
                    "its files are larger than {} GiB",
                    limits::TOTAL_BYTES >> 30
                )));
            }
            if bytes.len() < 1024 && bytes.starts_with(b"version https://git-lfs.github.com/spec/")
            {
                return Err(Failure::content(
                    format!("`{path}` is a Git LFS pointer"),
                    "commit the file itself",
                ));
            }
            Ok((path, *executable, bytes))
        })
    }
}

/// A file or a directory, and where it really is.
#[derive(Clone)]
struct Node {
    real: RelPath,
    mode: Mode,
    id: Oid,
}

enum Found {
    Node(Node),
    Nothing,
    Pending,
}

struct Walk<'a> {
    store: &'a dyn Store,
    root: Node,
    trees: &'a mut Trees,
    steps: usize,
    /// Directories that were searched for Skills.
    seen: BTreeSet<RelPath>,
    found: Selection,
}

impl Walk<'_> {
    /// A directory's entries, in the order of their names.
    fn entries(&mut self, id: Oid) -> Result<Option<Rc<Vec<Entry>>>, Failure> {
        if !self.trees.contains_key(&id) {
            let Some(mut entries) = self.store.tree(id)? else {
                self.found.missing.insert(id);
                return Ok(None);
            };
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            self.spend(entries.len())?;
            self.trees.insert(id, Rc::new(entries));
        }
        Ok(self.trees.get(&id).cloned())
    }

    fn spend(&mut self, steps: usize) -> Result<(), Failure> {
        self.steps += steps;
        if self.steps > STEPS || self.found.files.len() > limits::FILES {
            return Err(Failure::limit(format!("it holds more than {} files", limits::FILES)));
        }
        Ok(())
    }

    /// A directory's children by name. Fails if a name isn't safe to write.
    fn children(
        &mut self,
        shown: &RelPath,
        directory: &Node,
    ) -> Result<Vec<(RelPath, Node)>, Failure> {
        let entries = self.entries(directory.id)?.unwrap_or_default();
        self.spend(entries.len() + 1)?;
        let unsafe_name =
            |why: String| Failure::content(format!("in `{shown}/`, {why}"), "rename or remove it");
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(unsafe_name(format!(
                "the name `{}` is repeated",
                String::from_utf8_lossy(&pair[0].name)
            )));
        }
        let child = |Entry { name, mode, id }: &Entry| {
            let name = std::str::from_utf8(name)
                .map_err(|_| unsafe_name("a name is not UTF-8".to_owned()))?;
            let under =
                |parent: &RelPath| parent.child(name).map_err(|why| unsafe_name(why.message));
            Ok((under(shown)?, Node { real: under(&directory.real)?, mode: *mode, id: *id }))
        };
        entries.iter().map(child).collect()
    }

    fn lookup(&mut self, path: &RelPath) -> Result<Found, Failure> {
        let mut left: Vec<String> = path.names().rev().map(str::to_owned).collect();
        let mut above = vec![self.root.clone()];
        let mut links = 0;
        let refuse = |why: &str| {
            Failure::content(
                format!("`{path}` is a link that {why}"),
                "replace it with the content",
            )
        };
        while let (Some(name), Some(here)) = (left.pop(), above.last().cloned()) {
            self.spend(1)?;
            if here.mode == Mode::Submodule {
                return Err(submodule(&here.real));
            } else if here.mode != Mode::Directory {
                return Ok(Found::Nothing);
            } else if name == ".." {
                above.pop();
                continue;
            }
            let Some(entries) = self.entries(here.id)? else { return Ok(Found::Pending) };
            let index =
                entries.binary_search_by(|entry| entry.name.as_slice().cmp(name.as_bytes()));
            let (Ok(index), Ok(real)) = (index, here.real.child(&name)) else {
                return Ok(Found::Nothing);
            };
            let Entry { mode, id, .. } = entries[index];
            if mode != Mode::Link {
                above.push(Node { real, mode, id });
                continue;
            }
            let Some(target) = self.blob(id)? else { return Ok(Found::Pending) };
            links += 1;
            if links > 40 || target.len() > limits::PATH_BYTES {
                return Err(refuse("loops"));
            } else if target.starts_with(b"/") {
                return Err(refuse("leaves the repository"));
            }
            left.extend(
                String::from_utf8_lossy(&target)
                    .rsplit('/')
                    .filter(|step| !matches!(*step, "" | "."))
                    .map(str::to_owned),
            );
        }
        match above.pop() {
            Some(node) if node.mode == Mode::Submodule => Err(submodule(&node.real)),
            Some(node) => Ok(Found::Node(node)),
            None => Err(refuse("leaves the repository")),
        }
    }

    fn blob(&mut self, id: Oid) -> Result<Option<Bytes>, Failure> {
        let blob = self.store.expect(id, ObjectType::Blob)?;
        self.found.missing.extend(blob.is_none().then_some(id));
        Ok(blob)
    }

    /// What a child stands for: itself, or a link's target. `None` while that isn't known.
    fn follow(&mut self, child: Node) -> Result<Option<Node>, Failure> {
        if !matches!(child.mode, Mode::Link | Mode::Submodule) {
            return Ok(Some(child));
        }
        match self.lookup(&child.real)? {
            Found::Node(target) if child.real.strip(&target.real).is_some() => {
                Err(looping(&child.real))
            }
            Found::Node(target) => Ok(Some(target)),
            Found::Pending => Ok(None),
            Found::Nothing => {
                Err(Failure::content(format!("`{}` is a link to nothing", child.real), "remove it"))
            }
        }
    }

    /// Takes every Skill at or below a directory. Unless `strict`, what lies outside them needn't
    /// be sound: a source without a path means a repository's Skills, not all of it.
    fn skills(&mut self, shown: &RelPath, directory: &Node, strict: bool) -> Result<(), Failure> {
        if !self.seen.insert(directory.real.clone()) {
            return Ok(());
        }
        let mut children = self.children(shown, directory)?;
        if children.iter().any(|(path, node)| {
            node.mode != Mode::Directory && path.name().eq_ignore_ascii_case("SKILL.md")
        }) {
            return self.take_root(shown, directory);
        }
        children.sort_by_key(|(_, node)| node.mode == Mode::Link);
        for (path, child) in children {
            match self.follow(child) {
                Ok(Some(node)) if node.mode == Mode::Directory => {
                    self.skills(&path, &node, strict)?
                }
                Err(failure) if strict || !matches!(failure, Failure::Content(_)) => {
                    return Err(failure);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes the plugins of the marketplace in a directory, or else the directory as one plugin.
    fn plugins(
        &mut self,
        shown: &RelPath,
        directory: &Node,
        kind: PackageKind,
    ) -> Result<(), Failure> {
        let mut listed = BTreeSet::new();
        for base in BTreeSet::from([&RelPath::ROOT, shown]) {
            for path in Marketplace::files(kind, base) {
                let Found::Node(file @ Node { mode: Mode::File { .. }, .. }) =
                    self.lookup(&path)?
                else {
                    continue;
                };
                self.take(&path, &file, &mut Vec::new())?;
                if base == shown {
                    let Some(bytes) = self.blob(file.id)? else { return Ok(()) };
                    listed = Marketplace::parse(&path, base, &bytes)?
                        .local
                        .into_iter()
                        .map(|(path, _)| path)
                        .collect();
                }
                break;
            }
        }
        for path in &listed {
            if let Found::Node(node @ Node { mode: Mode::Directory, .. }) = self.lookup(path)? {
                self.take_root(path, &node)?;
            }
        }
        if listed.is_empty() { self.take_root(shown, directory) } else { Ok(()) }
    }

    fn take_root(&mut self, shown: &RelPath, directory: &Node) -> Result<(), Failure> {
        self.found.roots.push(shown.clone());
        self.take_whole(shown, directory, &mut Vec::new())
    }

    /// Takes a file or a directory, and asks for it as one object if any of it is lacking.
    fn take_whole(
        &mut self,
        shown: &RelPath,
        node: &Node,
        inside: &mut Vec<RelPath>,
    ) -> Result<(), Failure> {
        if !self.take(shown, node, inside)? {
            self.found.missing.insert(node.id);
        }
        Ok(())
    }

    /// Returns whether every blob of it has arrived.
    fn take(
        &mut self,
        shown: &RelPath,
        node: &Node,
        inside: &mut Vec<RelPath>,
    ) -> Result<bool, Failure> {
        if let Mode::File { executable } = node.mode {
            self.found.files.insert(shown.clone(), (node.id, executable));
            let arrived = self.store.has(node.id);
            self.found.missing.extend((!arrived && inside.is_empty()).then_some(node.id));
            return Ok(arrived);
        }
        if inside.contains(&node.real) {
            return Err(looping(shown));
        }
        inside.push(node.real.clone());
        let mut whole = true;
        for (path, child) in self.children(shown, node)? {
            if child.mode == Mode::Link && !self.store.has(child.id) {
                whole = false;
            } else if !matches!(child.mode, Mode::Link | Mode::Submodule) {
                whole &= self.take(&path, &child, inside)?;
            } else if let Some(target) = self.follow(child)? {
                self.take_whole(&path, &target, inside)?;
            }
        }
        inside.pop();
        Ok(whole)
    }
}

fn submodule(path: &RelPath) -> Failure {
    Failure::content(
        format!("`{path}` is a submodule"),
        "name the submodule's own repository, or commit its files",
    )
}

fn looping(path: &RelPath) -> Failure {
    Failure::content(format!("`{path}` is a link that loops"), "replace it with the content")
}
