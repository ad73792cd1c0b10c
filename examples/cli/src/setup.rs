//! From the command line's options to the library's values.

use std::path::Path;
use std::sync::Arc;

use astrabox::egress::{Dialer, FixedResolver, SystemResolver};
use astrabox::net::{EgressProxy, HttpUrl};
use astrabox::program::Layout;
use astrabox::{
    Agent, AstraBox, Builder, Checked, Context, Diagnostic, Diagnostics, Document, Prepared,
    RuntimeProfile, StaticVault, Vault,
};

use crate::arguments::{AgentOptions, FetchOptions, NetworkOptions};
use crate::error::{invalid_request, system_error};
use crate::files::read_document;
use crate::output::Output;

/// What may be reached, and how.
pub(crate) struct Network {
    pub profile: RuntimeProfile,
    pub dialer: Dialer,
}

impl Network {
    pub(crate) fn new(options: &NetworkOptions, output: &mut Output) -> Result<Self, Diagnostics> {
        let profile = match &options.profile {
            Some(path) => read_profile(path, output)?,
            None => RuntimeProfile::default(),
        };
        Ok(Self { profile, dialer: dialer(options)? })
    }
}

pub(crate) fn read_profile(
    path: &Path,
    output: &mut Output,
) -> Result<RuntimeProfile, Diagnostics> {
    let document = read_document(path)?;
    output.may_quote(&document);
    RuntimeProfile::parse(&document)
}

fn dialer(options: &NetworkOptions) -> Result<Dialer, Diagnostic> {
    let mut fixed = FixedResolver::default();
    for (name, address) in &options.resolve {
        fixed = fixed.with(name.clone(), *address);
    }
    let mut dialer = Dialer::builder().resolver(fixed.or(SystemResolver));
    if let Some(path) = &options.ca_file {
        let pem = std::fs::read(path).map_err(|error| Diagnostic::unreadable_file(path, error))?;
        dialer = dialer.extra_roots(&pem).map_err(|why| {
            invalid_request(format!("{}: {}", path.display(), why.message), why.help)
        })?;
    }
    if let Some(url) = &options.proxy {
        dialer = dialer.proxy(url).map_err(|why| invalid_request(why.message, why.help))?;
    }
    Ok(dialer.proxy_guards_addresses(options.proxy_guards_addresses).build())
}

/// An Agent's document, and all that it takes to check it.
pub(crate) struct Setup {
    builder: Builder,
    pub document: Document,
    pub context: Context,
    pub profile: RuntimeProfile,
    /// What the options for the home's layout are added to.
    pub layout: Layout,
    pub dialer: Dialer,
    pub vault: Arc<dyn Vault>,
}

impl Setup {
    /// Reads the Agent, the profile and the vault, and reports the problems of all three.
    pub(crate) fn new(options: &AgentOptions, output: &mut Output) -> Result<Self, Diagnostics> {
        let mut problems = Diagnostics::new();
        let document = problems.keep(read_document(&options.agent));
        if let Some(document) = &document {
            output.may_quote(document);
        }
        let network = problems.keep(Network::new(&options.network, output));
        // The vault is not given to `may_quote`: its lines are never shown.
        let vault = match &options.vault {
            Some(path) => problems.keep(StaticVault::from_file(path)),
            None => Some(StaticVault::default()),
        };
        let (Some(document), Some(network), Some(vault)) = (document, network, vault) else {
            return Err(problems);
        };
        Ok(Self::from_parts(options, document, network, Arc::new(vault)))
    }

    /// The setup of what has been read already.
    pub(crate) fn from_parts(
        options: &AgentOptions,
        document: Document,
        network: Network,
        vault: Arc<dyn Vault>,
    ) -> Self {
        let mut builder = AstraBox::builder().dialer(network.dialer.clone()).vault(vault.clone());
        if let Some(root) = &options.local_root {
            builder = builder.local_root(root);
        }
        let context = context(options, network.profile.clone());
        Self {
            builder,
            document,
            context,
            profile: network.profile,
            layout: Layout::default(),
            dialer: network.dialer,
            vault,
        }
    }

    pub(crate) async fn check(self) -> Result<Checked, Diagnostics> {
        build(self.builder)?.check(&self.document, &self.context).await
    }

    /// Checks the Agent, fetches what it names, and plans its files.
    pub(crate) async fn prepare(
        self,
        options: &FetchOptions,
        output: &Output,
    ) -> Result<Prepared, Diagnostics> {
        let document = self.document.clone();
        let (astrabox, context) = self.for_fetching(options)?;
        let _spinner = output.spinner("Checking and fetching");
        astrabox.prepare_document(&document, &context).await
    }

    /// Like [`prepare`](Self::prepare), for a command that writes no home. Plugins may bring hosts,
    /// but Skills never do, and aren't fetched.
    pub(crate) async fn prepare_without_skills(
        self,
        options: &FetchOptions,
        output: &Output,
    ) -> Result<Prepared, Diagnostics> {
        let (document, mut agent) = self.read_agent(&options.agent)?;
        let (astrabox, context) = self.for_fetching(options)?;
        let _spinner = output.spinner("Checking and fetching");
        agent.skills.clear();
        astrabox.prepare(&agent, &context).await.map_err(|problems| document.locate(problems))
    }

    /// The Agent with all the servers that a gateway serves for it. Only plugins are fetched.
    pub(crate) async fn for_gateway(
        mut self,
        options: &FetchOptions,
        output: &Output,
    ) -> Result<Checked, Diagnostics> {
        self.context = std::mem::take(&mut self.context).gateway(any_gateway_url());
        match Agent::read(&self.document, options.agent.program.as_deref()) {
            Ok((agent, _)) if !agent.packages.is_empty() => {
                Ok(Checked::clone(&*self.prepare_without_skills(options, output).await?))
            }
            _ => self.check().await,
        }
    }

    /// The Agent, and its document to find the places of later problems in.
    pub(crate) fn read_agent(
        &self,
        options: &AgentOptions,
    ) -> Result<(Document, Agent), Diagnostics> {
        let (agent, problems) = Agent::read(&self.document, options.program.as_deref())?;
        Ok((self.document.clone(), problems.into_result(agent)?))
    }

    pub(crate) fn for_fetching(
        self,
        options: &FetchOptions,
    ) -> Result<(AstraBox, Context), Diagnostics> {
        let layout = add_options(self.layout, options);
        let context = options.lock.add_to(self.context)?.layout(layout).offline(options.offline);
        Ok((build(self.builder.cache(options.cache.open()?))?, context))
    }

    /// Has the plan set the sandbox up for the proxy at this URL, whose CA has this certificate.
    pub(crate) fn use_proxy(&mut self, url: HttpUrl, ca_pem: &str) -> Result<(), Diagnostic> {
        let proxy =
            EgressProxy::new(url, ca_pem).map_err(|why| invalid_request(why.message, why.help))?;
        self.context = std::mem::take(&mut self.context).proxy(proxy);
        Ok(())
    }
}

/// An Agent has gateway servers only if its context has a gateway. Which servers those are doesn't
/// depend on the gateway's URL.
#[expect(clippy::expect_used, reason = "the literal is a valid URL")]
fn any_gateway_url() -> HttpUrl {
    "http://127.0.0.1".parse().expect("a valid URL")
}

fn build(builder: Builder) -> Result<AstraBox, Diagnostic> {
    builder.build().map_err(|error| system_error("start", error))
}

fn context(options: &AgentOptions, profile: RuntimeProfile) -> Context {
    let mut context = Context::new(profile);
    if let Some(program) = &options.program {
        context = context.program(program);
    }
    if let Some(url) = &options.gateway {
        context = context.gateway(url.clone());
    }
    for (name, url) in &options.connector {
        context = context.connector(name.clone(), url.clone());
    }
    context
}

fn add_options(mut layout: Layout, options: &FetchOptions) -> Layout {
    if let Some(path) = &options.home_path {
        layout = layout.home_path(path);
    }
    if let Some(directory) = &options.program_dir {
        layout = layout.program_directory(directory.clone());
    }
    layout
}
