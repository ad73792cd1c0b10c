//! Fetched directories as Skills that every program loads, under one name.

use std::collections::BTreeSet;

use astrabox_core::agent::{Command, Skill, SkillName};
use astrabox_core::diagnostic::{Code, Diagnostic, Diagnostics};
use astrabox_core::files::{File, FileTree, RelPath};
use astrabox_core::internal::{Frontmatter, SourceRequest, shortened_description, suggest};
use astrabox_core::limits;
use astrabox_core::program::{Declaration, SkillHiding, SkillShell};

use crate::failure::Failure;
use crate::fetched::Fetched;
use crate::hidden;
use crate::plugin::manifests_in_skill;

/// What a SKILL.md that is no Skill of its own is renamed to. Several programs search at any depth.
const NOT_A_SKILL: &str = "SKILL.nested.md";

/// The Skills of a fetched source. What can't be one is an error in `problems`, and each repair
/// is a warning there. This blocks, as it reads each SKILL.md.
pub fn read_skills(
    fetched: &Fetched,
    program: Option<&Declaration>,
    problems: &mut Diagnostics,
) -> Vec<Skill> {
    let request = fetched.request();
    if let Err(failure) = check_count(fetched) {
        problems.push(failure.to_diagnostic(request));
        return Vec::new();
    }
    let mut skills = Vec::new();
    let mut left_out = Vec::new();
    for root in chosen_roots(fetched, problems) {
        if fetched.budget.check().is_err() {
            break;
        }
        if request.include.is_empty() && is_private(&fetched.files, root, fetched.path()) {
            left_out.push(root.as_str());
            continue;
        }
        problems.extend(hidden::warning(fetched, root));
        match read_skill(fetched, root, program) {
            Ok(skill) => skills.extend(problems.absorb(skill)),
            Err(failure) => problems.push(failure.to_diagnostic(request)),
        }
    }
    if !left_out.is_empty() {
        let message = format!(
            "Skills that are internal or test fixtures are left out: {}",
            left_out.join(", ")
        );
        let help = "to have one, name its own directory";
        problems.push(Diagnostic::warning(Code::ContentUnusable, &request.origin, message, help));
    }
    skills
}

/// The Skills' directories that `include` and `exclude` leave. Either knows a Skill by its name or
/// by its directory's, so that a faulty one can be excluded.
fn chosen_roots<'a>(fetched: &'a Fetched, problems: &mut Diagnostics) -> Vec<&'a RelPath> {
    let request = fetched.request();
    let SourceRequest { include, exclude, .. } = request;
    if include.is_empty() && exclude.is_empty() {
        return fetched.roots.iter().collect();
    }
    let mut known = BTreeSet::new();
    let mut chosen = Vec::new();
    for root in &fetched.roots {
        let names =
            [declared_name(&fetched.files, root), SkillName::nearest(&fetched.folder(root))];
        let is_in =
            |list: &BTreeSet<SkillName>| names.iter().flatten().any(|name| list.contains(name));
        if (include.is_empty() || is_in(include)) && !is_in(exclude) {
            chosen.push(root);
        }
        known.extend(names.into_iter().flatten());
    }
    for name in include.iter().chain(exclude).filter(|name| !known.contains(name)).take(16) {
        let help = suggest(name.as_str(), known.iter().map(SkillName::as_str));
        let problem =
            Failure::not_found(format!("it has no Skill `{name}`"), help).to_diagnostic(request);
        problems.push(if include.contains(name) { problem } else { problem.into_warning() });
    }
    chosen
}

fn declared_name(files: &FileTree, directory: &RelPath) -> Option<SkillName> {
    let (_, file) = find_skill_file(files, &directory.child("SKILL.md").ok()?).ok()?;
    Frontmatter::parse(&file.read().ok()?).ok()?.text("name")?.parse().ok()
}

/// Whether a Skill that was found in a folder isn't meant for those who take the whole folder.
pub(crate) fn is_private(files: &FileTree, directory: &RelPath, folder: &RelPath) -> bool {
    const FOR_TESTS: [&str; 6] =
        ["tests", "__tests__", "fixtures", "__fixtures__", "testdata", "node_modules"];
    let Some(inside) = directory.strip(folder).filter(|inside| !inside.is_root()) else {
        return false;
    };
    let is_internal = || {
        let bytes = files
            .get(directory.child("SKILL.md").ok()?.as_str())
            .filter(|file| is_readable(file))?
            .read()
            .ok()?;
        let internal = Frontmatter::parse(&bytes).ok()?.get("metadata")?.get("internal")?.clone();
        Some(internal == true || internal == "true")
    };
    inside.parent().names().any(|name| FOR_TESTS.contains(&name)) || is_internal() == Some(true)
}

pub(crate) fn is_readable(file: &File) -> bool {
    file.size() <= limits::DOCUMENT_BYTES as u64
}

/// Renames each SKILL.md that `is_kept` doesn't pick, and returns their directories.
pub(crate) fn retire_other_skills(
    files: &mut FileTree,
    is_kept: impl Fn(&RelPath) -> bool,
) -> Vec<RelPath> {
    let others =
        files.iter().filter(|(path, _)| path.name() == "SKILL.md" && !is_kept(&path.parent()));
    let others: Vec<(RelPath, File)> =
        others.map(|(path, file)| (path.clone(), file.clone())).collect();
    for (path, file) in &others {
        files.remove(path.as_str());
        if let Ok(renamed) = path.parent().child(NOT_A_SKILL) {
            files.insert(renamed, file.clone());
        }
    }
    others.iter().map(|(path, _)| path.parent()).collect()
}

/// The text of a SKILL.md that may refer to those below it, once they are renamed.
pub(crate) fn with_note_of_renaming(text: &str) -> String {
    format!(
        "{}\n\nIn the folders below this file, each `SKILL.md` is installed as `{NOT_A_SKILL}`.\n",
        text.trim_end()
    )
}

/// A text of a plugin's that refers to a SKILL.md outside its Skills, once that is renamed.
pub(crate) fn with_note_of_strays(text: &str) -> String {
    let text = text.trim_end();
    format!("{text}\n\nIf a `SKILL.md` is missing, it is installed as `{NOT_A_SKILL}`.\n")
}

pub(crate) fn report_of_renaming(directory: &str) -> String {
    format!("renamed the SKILL.md in `{directory}`, which is no Skill of its own, and noted that")
}

fn check_count(fetched: &Fetched) -> Result<(), Failure> {
    let count = fetched.roots.len();
    if count == 0 {
        let help = "name a Skill's directory after `#`; files that git ignores don't count";
        return Err(Failure::content("there is no SKILL.md in it, at any depth", help));
    }
    if count > 1 && fetched.request().rename.is_some() {
        let message = format!("it holds {count} Skills, and `name` can rename only one");
        return Err(Failure::content(message, "name one Skill's directory after `#`"));
    }
    Ok(())
}

/// The Skill at `root`, with a warning if it had to be changed or is left out.
fn read_skill(
    fetched: &Fetched,
    root: &RelPath,
    program: Option<&Declaration>,
) -> Result<(Option<Skill>, Diagnostics), Failure> {
    let request = fetched.request();
    if let Some((_, why)) = fetched.skipped.iter().find(|(path, _)| path.strip(root).is_some()) {
        return Err(Failure::content(
            why,
            "put the file itself in its place, or `exclude` the Skill",
        ));
    }
    let mut files = fetched.files.subtree(root);
    let folder = fetched.folder(root);
    let Repaired { name, description, text, mut repairs, lost_guard } =
        repair(&mut files, &RelPath::ROOT, &folder, request.rename.as_ref(), program).map_err(
            |failure| {
                let slash = if root.is_root() { "" } else { "/" };
                failure.in_context(format!("`{root}{slash}SKILL.md` is no Skill: "))
            },
        )?;

    if let Some(why) = lost_guard {
        let message = format!("the Skill `{name}` is left out, since {why}");
        let help = "move the hook into the Agent's `hooks`";
        let warning = Diagnostic::warning(Code::ContentUnusable, &request.origin, message, help);
        return Ok((None, warning.into()));
    }
    let nested = retire_other_skills(&mut files, RelPath::is_root);
    if !nested.is_empty() {
        let path = "SKILL.md".parse().map_err(Failure::Content)?;
        files.insert(path, File::new(with_note_of_renaming(&text)));
        repairs.extend(nested.iter().map(|directory| report_of_renaming(directory.as_str())));
    }
    let manifests = manifests_in_skill(&files)?;
    for manifest in &manifests {
        files.remove(manifest);
    }
    if !manifests.is_empty() {
        repairs
            .push("left out its plugin manifest, which would start servers and hooks".to_owned());
    }
    fetched.budget.install(&files)?;

    let mut warnings = Diagnostics::new();
    if !repairs.is_empty() {
        let message =
            format!("the Skill `{name}` is installed with changes: {}", repairs.join("; "));
        let help = "none is needed";
        warnings.push(Diagnostic::warning(Code::ContentRepaired, &request.origin, message, help));
    }
    let mut skill = Skill::new(name, request.origin.clone(), files).described(description, &text);
    skill.pin = fetched.pin().cloned();
    skill.source = Some(request.source.with_path(root.clone()));
    Ok((Some(skill), warnings))
}

/// A Skill whose SKILL.md no program skips.
pub(crate) struct Repaired {
    pub name: SkillName,
    pub description: String,
    /// The SKILL.md as it is now.
    pub text: String,
    /// What had to be changed, each as a phrase for the report.
    pub repairs: Vec<String>,
    /// Why it mustn't be installed, if it has a `PreToolUse` hook that the program wouldn't run.
    pub lost_guard: Option<String>,
}

/// Makes the SKILL.md in a directory one that no program skips. `folder` is the name that the Skill
/// has by its place.
pub(crate) fn repair(
    files: &mut FileTree,
    directory: &RelPath,
    folder: &str,
    rename: Option<&SkillName>,
    program: Option<&Declaration>,
) -> Result<Repaired, Failure> {
    /// A change of name that the Agent asked for, which is not worth a warning.
    const RENAMED: &str = "renamed";

    let path = directory.child("SKILL.md").map_err(Failure::Content)?;
    let (old_path, file) = find_skill_file(files, &path)?;
    let bytes = file.read()?;
    let mut front = Frontmatter::parse(&bytes).map_err(Failure::Content)?;

    let name = match rename {
        Some(name) => name.clone(),
        None => own_name(front.text("name").as_deref(), folder)?,
    };
    front.set("name", name.as_str(), if rename.is_some() { RENAMED } else { "set its `name`" });
    let description = front.text("description").ok_or_else(|| {
        Failure::content("it has no `description`", "add one that says when to use the Skill")
    })?;
    front.set("description", &description, "quoted its `description`");
    if program.is_some_and(|program| program.skills.limits_description) {
        let repair = "cut its `description` to the length that the program takes";
        front.set("description", shortened_description(&description), repair);
    }
    // DeepSeek Harness skips a Skill that has these in camel case.
    front.rename("userInvocable", "user-invocable");
    front.rename("disableModelInvocation", "disable-model-invocation");

    front.make_boolean("user-invocable");
    front.make_boolean("disable-model-invocation");
    let rules = program.map(|program| &program.skills);
    // Shell commands in the body need the approval, so there the program goes on asking for it.
    let needs_approval = rules.is_some_and(|rules| rules.shell == SkillShell::IfAllowed)
        && front.get("allowed-tools").is_some()
        && Command::runs_shell(front.body());
    if rules.is_some_and(|rules| rules.approves_tools) && !needs_approval {
        let repair = "dropped its `allowed-tools`, as fetched content approves nothing";
        front.remove("allowed-tools", repair);
    }

    let mut repairs = front.repairs().to_vec();
    let mut text = if repairs.is_empty() {
        String::from_utf8_lossy(&bytes).into_owned()
    } else {
        front.to_text()
    };
    if let Some(rules) =
        rules.filter(|rules| rules.shell == SkillShell::Always && text.contains("!`"))
    {
        text = rules.without_shell(text);
        repairs.push("put a space after each `!` that would run a shell command".to_owned());
    }
    let repaired = if repairs.is_empty() { file.clone() } else { File::new(&text) };
    let mut lost_guard = None;
    if let Some(hooks) = front.get("hooks")
        && let Some(program) = program.filter(|program| !program.skills.runs_hooks)
    {
        let why = format!("{} runs none of the hooks in its frontmatter", program.title);
        lost_guard = hooks.to_string().contains("PreToolUse").then(|| why.clone());
        repairs.push(why);
    }
    if let Some(program) =
        program.filter(|_| front.get("disable-model-invocation") == Some(&true.into()))
    {
        repairs.extend(hide_from_model(files, directory, program));
    }
    repairs.retain(|repair| repair != RENAMED);
    if old_path != path {
        repairs.push("named its file SKILL.md".to_owned());
    }
    files.remove(old_path.as_str());
    files.insert(path, repaired);
    Ok(Repaired { name, description, text, repairs, lost_guard })
}

/// Keeps a Skill for users alone, on a program that has another way to say so. Returns what to
/// report, if that fails.
fn hide_from_model(
    files: &mut FileTree,
    directory: &RelPath,
    program: &Declaration,
) -> Option<String> {
    let is_offered =
        || format!("{} offers it to the model despite `disable-model-invocation`", program.title);
    match program.skills.hiding {
        SkillHiding::Frontmatter => None,
        SkillHiding::OpenaiPolicy => {
            let path = directory.join(&SkillHiding::POLICY_FILE.parse().ok()?);
            let old = files
                .get(path.as_str())
                .filter(|file| is_readable(file))
                .and_then(|file| file.read().ok());
            let old = String::from_utf8_lossy(&old.unwrap_or_default()).into_owned();
            // A policy of the author's own is for this program, and stands.
            if !old.lines().any(|line| line.starts_with("policy:")) {
                files.insert(
                    path,
                    File::new(format!("{}\n{}", old.trim_end(), SkillHiding::POLICY).trim_start()),
                );
            }
            None
        }
        _ => Some(is_offered()),
    }
}

/// The file at `path`, or else one whose name differs from it only in letter case.
fn find_skill_file(files: &FileTree, path: &RelPath) -> Result<(RelPath, File), Failure> {
    let exact = files.get(path.as_str()).map(|file| (path, file));
    let in_any_case = || {
        let mut siblings = files.below(path.parent().as_str());
        siblings.find(|(sibling, _)| sibling.as_str().eq_ignore_ascii_case(path.as_str()))
    };
    let Some((path, file)) = exact.or_else(in_any_case) else {
        return Err(Failure::content("it is not a file", "make it one"));
    };
    if !is_readable(file) {
        let message = format!("it is larger than {} MiB", limits::DOCUMENT_BYTES >> 20);
        let help = "move what the model needs only sometimes into other files";
        return Err(Failure::content(message, help));
    }
    Ok((path.clone(), file.clone()))
}

/// The declared name if it is valid, else the folder's, else the nearest to the declared one.
fn own_name(declared: Option<&str>, folder: &str) -> Result<SkillName, Failure> {
    let valid = declared.and_then(|name| name.parse().ok());
    let name =
        valid.or_else(|| SkillName::nearest(folder)).or_else(|| SkillName::nearest(declared?));
    name.ok_or_else(|| {
        let help = r#"write `{"source": "...", "name": "my-skill"}`"#;
        Failure::content("neither it nor its folder has a usable name", help)
    })
}
