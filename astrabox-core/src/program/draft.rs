//! What a program writes its entries into.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::{
    ConfigFile, Conflict, Declaration, Entry, HomeCheck, Item, KnownServer, Layout, Need,
    SandboxSetup, Subject,
};
use crate::agent::{Command, PartKind, Piece, PluginName, Template};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Pointer};
use crate::files::{File, FileTree, RelPath};
use crate::format::blocks;
use crate::format::edit::Selector;
use crate::net::{Ecosystem, Endpoint, Pin};
use crate::review::Outline;

/// A plan in the making.
///
/// Entries belong to the extension that is being written, and stand or fall together: if the user
/// has an entry in the place of one, none is applied.
#[derive(Debug)]
pub struct Draft<'a> {
    pub(crate) program: &'a Declaration,
    layout: &'a Layout,
    env: &'a BTreeMap<String, String>,
    /// The extension that is being written.
    current: Item,
    /// The extensions that are finished.
    pub(crate) items: Vec<Item>,
    /// The shared settings that are written already.
    settings: BTreeSet<(RelPath, Option<Selector>)>,
    pub(crate) sandbox: SandboxSetup,
    pub(crate) needs: Vec<(Need, Pointer)>,
    /// Every server that the program gets, for subagents and hooks to name.
    pub(crate) servers: Arc<[KnownServer]>,
    /// The plugin whose parts are being written.
    pub(crate) plugin: Option<CurrentPlugin>,
    pub(crate) home_check: Option<HomeCheck>,
    pub(crate) problems: Diagnostics,
}

/// What a plugin's parts need to know of it.
#[derive(Clone, Debug)]
pub(crate) struct CurrentPlugin {
    pub name: PluginName,
    pub pin: Option<Pin>,
    /// The directory of its files.
    pub root: RelPath,
    /// The directory of its data.
    pub data: RelPath,
    pub options: Arc<BTreeMap<String, Template>>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(
        program: &'a Declaration,
        layout: &'a Layout,
        env: &'a BTreeMap<String, String>,
    ) -> Self {
        Self {
            program,
            layout,
            env,
            current: Item::new(Subject::Setting, Pointer::ROOT),
            items: Vec::new(),
            settings: BTreeSet::new(),
            sandbox: SandboxSetup::default(),
            needs: Vec::new(),
            servers: Arc::new([]),
            plugin: None,
            home_check: None,
            problems: Diagnostics::new(),
        }
    }

    /// Ends the extension that is being written, and starts another.
    pub(crate) fn begin(&mut self, subject: Subject, origin: &Pointer) {
        self.finish_item();
        let is_part = !matches!(subject, Subject::Plugin(_));
        let plugin = self.plugin.as_ref().filter(|_| is_part).map(|plugin| plugin.name.to_string());
        let pin = self.plugin.as_ref().and_then(|plugin| plugin.pin.clone());
        self.current = Item { plugin, pin, ..Item::new(subject, origin.clone()) };
    }

    /// Says where the source of the extension that is being written stood, if it has one of its
    /// own.
    pub(crate) fn set_pin(&mut self, pin: Option<&Pin>) {
        if let Some(pin) = pin {
            self.current.pin = Some(pin.clone());
        }
    }

    /// What a reviewer is told of the extension that is being written.
    pub(crate) fn outline(&mut self) -> &mut Outline {
        &mut self.current.outline
    }

    /// Says that the extension that is being written holds a guard, so it must load or be refused.
    pub(crate) fn mark_guard(&mut self) {
        self.current.has_guard = true;
    }

    /// What `write` would report, for the extension at `origin`. Nothing is written.
    pub(crate) fn rehearse(&self, origin: &Pointer, write: impl FnOnce(&mut Self)) -> Diagnostics {
        let mut scratch = Self {
            servers: self.servers.clone(),
            plugin: self.plugin.clone(),
            ..Self::new(self.program, self.layout, self.env)
        };
        scratch.begin(Subject::Setting, origin);
        write(&mut scratch);
        scratch.problems
    }

    /// A name for what is being written, such as `astrabox-hooks`. A plugin's part has the plugin's
    /// name at its end.
    pub fn label(&self, kind: PartKind) -> String {
        match &self.plugin {
            None => format!("astrabox-{}", kind.plural()),
            Some(plugin) => format!("astrabox-{}-{}", kind.plural(), plugin.name),
        }
    }

    /// Ends the extension that is being written.
    pub(crate) fn finish_item(&mut self) {
        let done = std::mem::replace(&mut self.current, Item::new(Subject::Setting, Pointer::ROOT));
        if !done.entries.is_empty() {
            self.items.push(done);
        }
    }

    /// Starts a part of an engine option that stands or falls on its own.
    pub(crate) fn begin_option(&mut self, name: &str, at: &Pointer) {
        self.begin(Subject::Option(name.to_owned()), at);
    }

    /// Has each home checked for settings of the user's that stand in the plan's way.
    pub(crate) fn check_homes_with(&mut self, check: HomeCheck) {
        self.home_check = Some(check);
    }

    /// Where the program's files are.
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// The Agent's `env`, with a placeholder for each secret.
    pub fn env(&self) -> &'a BTreeMap<String, String> {
        self.env
    }

    /// Where the extension that is being written stands in the Agent.
    pub fn origin(&self) -> Pointer {
        self.current.origin.clone()
    }

    /// Writes a value at some keys of a file.
    pub fn key(&mut self, file: &ConfigFile, path: &[&str], value: impl Into<Value>) {
        self.current.entries.push(Entry::Value(file.clone(), Selector::key(path), value.into()));
    }

    /// Adds an element to the list at some keys of a file. It is recognized later by its value at
    /// the JSON pointer `identity`, or with `""` by all of it.
    pub fn element(
        &mut self,
        file: &ConfigFile,
        path: &[&str],
        identity: &str,
        value: impl Into<Value>,
    ) {
        let value = value.into();
        let entry = Entry::Value(file.clone(), Selector::element(path, identity, &value), value);
        self.current.entries.push(entry);
    }

    /// Writes a whole directory.
    pub fn directory(&mut self, path: RelPath, files: FileTree) {
        self.current.entries.push(Entry::Tree(path, files));
    }

    /// Writes a whole file.
    pub fn file(&mut self, path: RelPath, file: File) {
        self.directory(path, FileTree::from_iter([(RelPath::ROOT, file)]));
    }

    /// Writes a text as a marked block of a Markdown file, which may also hold the user's.
    pub fn block(&mut self, file: &ConfigFile, name: &str, text: &str) {
        let text = blocks::normalize(text).into();
        self.current.entries.push(Entry::Value(file.clone(), Selector::block(name), text));
    }

    /// Like [`setting`](Self::setting), for an element of a list.
    pub fn shared_element(&mut self, file: &ConfigFile, path: &[&str], value: impl Into<Value>) {
        let value = value.into();
        self.share(Entry::Value(file.clone(), Selector::element(path, "", &value), value));
    }

    /// Like [`setting`](Self::setting), for a whole file.
    pub fn shared_file(&mut self, path: RelPath, file: File) {
        self.share(Entry::Tree(path, FileTree::from_iter([(RelPath::ROOT, file)])));
    }

    /// Says that the setting which was written last gives way to any value at these keys, which it
    /// would override.
    pub(crate) fn setting_gives_way_to(&mut self, file: &ConfigFile, path: &[&str]) {
        if let Some(setting) = self.items.last_mut() {
            setting.conflicts.extend(Conflict::in_each_candidate(file, path, None));
        }
    }

    fn share(&mut self, entry: Entry) {
        if self.settings.insert(entry.address()) {
            let entries = vec![entry];
            self.items.push(Item { entries, ..Item::new(Subject::Setting, Pointer::ROOT) });
        }
    }

    /// Writes a key that serves every extension, unless the user has set it. The first call counts.
    pub fn setting(&mut self, file: &ConfigFile, path: &[&str], value: impl Into<Value>) {
        self.share(Entry::Value(file.clone(), Selector::key(path), value.into()));
    }

    /// Says that any value of the user's at `path` conflicts with the extension that is being
    /// written, since the program reads that place too. `*` stands for each element of a list.
    pub fn conflicts_with_key(&mut self, file: &ConfigFile, path: &[&str]) {
        self.current.conflicts.extend(Conflict::in_each_candidate(file, path, None));
    }

    /// Like [`conflicts_with_key`](Self::conflicts_with_key), where only this value conflicts.
    pub fn conflicts_with_value(
        &mut self,
        file: &ConfigFile,
        path: &[&str],
        value: impl Into<Value>,
    ) {
        let value = value.into();
        self.current.conflicts.extend(Conflict::in_each_candidate(file, path, Some(&value)));
    }

    pub(crate) fn conflicts_with_path(&mut self, path: RelPath) {
        self.current.conflicts.push(Conflict::Path(path));
    }

    /// Asks the embedder to set a variable in the sandbox.
    pub fn variable(&mut self, name: &str, value: impl Into<String>) {
        self.sandbox.variables.insert(name.to_owned(), value.into());
    }

    /// Asks the embedder to run a command in the sandbox before the program starts.
    pub fn command(&mut self, arguments: &[&str]) {
        self.sandbox.commands.push(arguments.iter().map(|&argument| argument.to_owned()).collect());
    }

    /// Tells the embedder of a switch that is theirs to set, such as an approval.
    pub fn notice(&mut self, text: &str) {
        if !self.sandbox.notices.iter().any(|notice| notice == text) {
            self.sandbox.notices.push(text.to_owned());
        }
    }

    /// Says that the program itself will download from a host.
    pub fn needs_host(&mut self, endpoint: Endpoint, at: &Pointer) {
        self.needs.push((Need::Host(endpoint), at.clone()));
    }

    /// Says that the program will download from a package registry. The profile must name one.
    pub fn needs_registry(&mut self, ecosystem: Ecosystem, at: &Pointer) {
        self.needs.push((Need::Registry(ecosystem), at.clone()));
    }

    /// Says that the program may download from a package registry, as for a git package's
    /// dependencies. The profile's registry is used if it names one.
    pub fn may_need_registry(&mut self, ecosystem: Ecosystem, at: &Pointer) {
        self.needs.push((Need::PerhapsRegistry(ecosystem), at.clone()));
    }

    /// Refuses what the program wouldn't honour. The program's name is put before the message.
    pub fn refuse(&mut self, at: &Pointer, message: &str, help: &str) {
        self.problems.push(self.program.refusal(at, message, help));
    }

    pub(super) fn refuse_part(&mut self, kind: PartKind) {
        self.problems.push(self.program.lacks(kind, &self.origin()));
    }

    /// Refuses a value of the wrong shape.
    pub fn invalid(&mut self, at: &Pointer, message: &str, help: &str) {
        self.problems.push(Diagnostic::error(Code::InvalidRequest, at, message, help));
    }

    /// A command's prompt for a program that would run its shell commands without Claude Code's
    /// check of permissions, or not at all. The model is asked to run them.
    pub fn pieces_of(&mut self, command: &Command) -> Vec<Piece> {
        if Command::runs_shell(&command.instructions) {
            self.differs("leaves it to the model to run the command's shell commands");
        }
        command.pieces_without_shell()
    }

    /// Reports how the part that is being written differs from what its author wrote. The program's
    /// name is put before the message.
    pub fn differs(&mut self, message: &str) {
        let message = format!("{} {message}", self.program.title);
        let warning =
            Diagnostic::warning(Code::ContentRepaired, &self.origin(), message, "none is needed");
        if self.problems.last() != Some(&warning) {
            self.problems.push(warning);
        }
    }
}
