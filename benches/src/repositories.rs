//! The repositories to fetch from: the user's clones of three real ones, or others of their shapes.

use std::path::Path;
use std::process::Command;

use astrabox_core::internal::Frontmatter;
use testkit::git::{GitServer, Repo};
use testkit::{prose, skill};

/// What a generated repository holds.
#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    pub skills: usize,
    /// The files of each Skill.
    pub files: usize,
    /// The mean size of a file.
    pub size: usize,
    /// Each commit changes nearly every file.
    pub commits: u64,
}

pub const SHAPES: [Shape; 3] = [
    Shape { name: "anthropics/skills", skills: 18, files: 23, size: 27_000, commits: 1 },
    Shape { name: "openai/plugins", skills: 600, files: 8, size: 8_000, commits: 1 },
    Shape { name: "wshobson/agents", skills: 180, files: 6, size: 6_000, commits: 1 },
];

impl Shape {
    /// The path and the content of one file of one Skill. Each plugin has two Skills.
    fn file(self, skill_index: usize, file_index: usize, commit: u64) -> (String, Vec<u8>) {
        let plugin = format!("plugins/p{:04}", skill_index / 2);
        let directory = format!("{plugin}/skills/s{skill_index:04}");
        let seed = (skill_index * self.files + file_index) as u64;
        if file_index == 0 {
            let head = skill(&format!("{}-{skill_index}", &self.name[..3]));
            return (
                format!("{directory}/SKILL.md"),
                [head.into_bytes(), prose(seed, 6000)].concat(),
            );
        }
        if file_index == 1 && skill_index.is_multiple_of(2) {
            let manifest = format!("{{\"name\": \"p{skill_index}\"}}");
            return (format!("{plugin}/.claude-plugin/plugin.json"), manifest.into_bytes());
        }
        let part = file_index % 4;
        let size = self.size * [1, 3, 5, 31][part] / 10;
        (format!("{directory}/part{part}/{file_index}.md"), prose(seed + (commit << 32), size))
    }
}

pub struct Repository {
    pub name: &'static str,
    pub commit: String,
    /// Each Skill's directory.
    pub skills: Vec<String>,
    pub plugins: Vec<String>,
    repo: Repo,
}

impl Repository {
    pub fn cloned(server: &GitServer, name: &'static str, folder: &Path) -> Self {
        let source = [name.to_owned(), format!("{name}.git")]
            .into_iter()
            .map(|name| folder.join(name))
            .find(|path| path.exists())
            .expect(name);
        let path = server.root().join(format!("{name}.git"));
        crate::measure::run(
            Command::new("git")
                .args(["clone", "-q", "--bare", "--single-branch"])
                .arg(source)
                .arg(&path),
        );
        Self::read(name, Repo { path, url: String::new() })
    }

    pub fn generated(server: &GitServer, shape: Shape) -> Self {
        let repo = server.repository(&format!("{}.git", shape.name));
        for commit in (0..shape.commits).rev() {
            let mut files = Vec::new();
            for skill in 0..shape.skills {
                files.extend((0..shape.files).map(|file| shape.file(skill, file, commit)));
            }
            repo.commit("main", &files);
        }
        Self::read(shape.name, repo)
    }

    fn read(name: &'static str, repo: Repo) -> Self {
        // As a host would keep it.
        repo.git(&["repack", "-adq", "--window=0"], "");
        let files = repo.git(&["ls-tree", "-r", "--name-only", "HEAD"], "");
        let with = |end: &str| {
            files
                .lines()
                .filter_map(|path| path.strip_suffix(end))
                .filter(|path| path.contains('/'))
                .map(str::to_owned)
                .collect()
        };
        Self {
            name,
            commit: repo.git(&["rev-parse", "HEAD"], ""),
            skills: with("/SKILL.md"),
            plugins: with("/.claude-plugin/plugin.json"),
            repo,
        }
    }

    /// Commits one more line of a file to the default branch.
    pub fn add_line(&self, path: &str) {
        let branch = self.repo.git(&["symbolic-ref", "HEAD"], "");
        let text = self.repo.git(&["show", &format!("HEAD:{path}")], "") + "\nOne more line.\n";
        let stream = format!(
            "commit {branch}\ncommitter Test <test@example.com> 0 +0000\ndata 0\nfrom {branch}^0\n\
             M 100644 inline {path}\ndata {}\n{text}\n",
            text.len()
        );
        self.repo.git(&["fast-import", "--quiet"], stream);
    }

    /// The names that these Skills give themselves.
    pub fn names(&self, paths: &[String]) -> Vec<String> {
        let name = |path| {
            let text = self.repo.git(&["show", &format!("HEAD:{path}/SKILL.md")], "");
            Frontmatter::parse(text.as_bytes()).unwrap().text("name").unwrap()
        };
        paths.iter().map(name).collect()
    }

    pub fn url(&self, port: u16) -> String {
        format!("http://127.0.0.1:{port}/{}.git", self.name)
    }

    pub fn source(&self, port: u16, path: &str) -> String {
        format!("{}@{}#{path}", self.url(port), self.commit)
    }
}

/// So many of a list, evenly spread over it.
pub fn spread(all: &[String], count: usize) -> Vec<String> {
    (0..count).map(|index| all[(2 * index + 1) * all.len() / (2 * count)].clone()).collect()
}
