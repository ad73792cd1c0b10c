//! The user's own Skills, by the names that their frontmatter gives them.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

use cap_std::fs::Dir;

use crate::files::RelPath;
use crate::format::Frontmatter;
use crate::home::view::open_file;

/// Directories to look into. An agent may have left any number of them.
const DIRECTORIES: usize = 4096;

pub(super) fn skills(
    home: &Dir,
    roots: impl Iterator<Item = RelPath>,
    ours: &dyn Fn(&RelPath) -> bool,
) -> BTreeMap<String, RelPath> {
    let (mut left, mut found) = (VecDeque::from_iter(roots), BTreeMap::new());
    for _ in 0..DIRECTORIES {
        let Some(directory) = left.pop_front() else { break };
        let mut head = Vec::new();
        match open_file(home, directory.join(&RelPath::trusted("SKILL.md")))
            .and_then(|file| file.take(16 << 10).read_to_end(&mut head))
        {
            Ok(_) => {
                let name = Frontmatter::parse(String::from_utf8_lossy(&head).as_bytes())
                    .ok()
                    .and_then(|front| front.text("name"));
                found.insert(name.unwrap_or_else(|| directory.name().to_owned()), directory);
            }
            Err(_) => {
                let entries =
                    home.read_dir(&directory).into_iter().flatten().flatten().take(DIRECTORIES);
                let children =
                    entries.filter_map(|entry| directory.child(entry.file_name().to_str()?).ok());
                left.extend(
                    children
                        .filter(|child| !child.name().starts_with('.') && !ours(child))
                        .take(DIRECTORIES.saturating_sub(left.len()))
                        .collect::<Vec<_>>(),
                );
            }
        }
    }
    found
}
