//! `astrabox prepare`, and its preview `astrabox plan`.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use astrabox::home::Change;
use astrabox::{Diagnostic, Diagnostics, Home, Prepared, RelPath, Report};
use rustix::fs::Access;

use crate::arguments::{EgressProxyOptions, Plan, Prepare};
use crate::error::{invalid_request, unusable_home};
use crate::output::Output;
use crate::setup::Setup;
use crate::{ca_directory, files};

/// Where `prepare` writes.
enum Destination<'a> {
    Home(&'a Path),
    TarFile(&'a Path),
    TarToStdout,
}

impl<'a> Destination<'a> {
    fn of(options: &'a Prepare) -> Self {
        match (&options.home, &options.tar) {
            (Some(home), _) => Self::Home(home),
            (None, Some(tar)) if tar != Path::new("-") => Self::TarFile(tar),
            (None, _) => Self::TarToStdout,
        }
    }
}

pub(super) async fn prepare(options: &Prepare, output: &mut Output) -> Result<(), Diagnostics> {
    let destination = Destination::of(options);
    if let Destination::TarToStdout = destination {
        output.leave_stdout_free();
    }
    let holder = lease_holder(options, &destination)?;
    let mut setup = Setup::new(&options.fetch.agent, output)?;
    setup.layout = options.store.add_to(setup.layout)?;
    use_proxy(
        &mut setup,
        &options.egress_proxy,
        options.home.as_deref(),
        ca_directory::certificate,
    )?;
    let prepared = setup.prepare(&options.fetch, output).await?;

    let spinner = output.spinner("Writing");
    let report = match destination {
        Destination::Home(path) => {
            let home = Home::create(path).map_err(|error| unusable_home(path, error))?;
            prepared.plan().apply(&home)?
        }
        Destination::TarFile(path) => {
            files::replace(path, |file| write_tar(&prepared, options, file))?
        }
        Destination::TarToStdout => write_tar(&prepared, options, &mut io::stdout().lock())?,
    };
    // Had the store been pruned since, this would unpack again.
    prepared.plan().lease(&holder)?;
    drop(spinner);

    output.prepared(&prepared, report);
    options.fetch.lock.save(prepared.lock())?;
    Ok(())
}

/// The name under which a linked home keeps its part of the store.
fn lease_holder(options: &Prepare, destination: &Destination<'_>) -> Result<String, Diagnostic> {
    match (&options.lease, destination) {
        (Some(name), _) => Ok(name.clone()),
        (None, Destination::Home(path) | Destination::TarFile(path)) => {
            Ok(super::store::holder_of(path))
        }
        (None, Destination::TarToStdout) if options.store.store.is_some() => {
            let message = "a tar without a path gives its lease on the store no name";
            Err(invalid_request(message, "add `--lease NAME`, such as the sandbox's id"))
        }
        (None, Destination::TarToStdout) => Ok(String::new()),
    }
}

/// Applies `--egress-proxy`. Unless `--home-path` says otherwise, the sandbox is taken to see the
/// home where it is.
fn use_proxy(
    setup: &mut Setup,
    options: &EgressProxyOptions,
    home: Option<&Path>,
    certificate: fn(&Path) -> Result<String, Diagnostic>,
) -> Result<(), Diagnostic> {
    let (Some(url), Some(ca_dir)) = (&options.egress_proxy, &options.ca_dir) else { return Ok(()) };
    if let Some(home) = home {
        if files::holds(home, &ca_dir.join(ca_directory::KEY)) {
            let message = "the CA's directory is in the home, where the agent could read its key";
            return Err(invalid_request(message, "give a `--ca-dir` outside the home"));
        }
        let whole = std::path::absolute(home).map_err(|error| unusable_home(home, error))?;
        setup.layout = setup.layout.clone().home_path(whole.to_string_lossy());
    }
    setup.use_proxy(url.clone(), &certificate(ca_dir)?)
}

/// A preview stores no CA. If there is none yet, any new one shows the same changes.
fn foreseen_certificate(ca_dir: &Path) -> Result<String, Diagnostic> {
    if ca_directory::has_certificate(ca_dir) {
        return ca_directory::certificate(ca_dir);
    }
    Ok(ca_directory::generate()?.certificate_pem().to_owned())
}

fn write_tar(
    prepared: &Prepared,
    options: &Prepare,
    writer: &mut dyn Write,
) -> Result<Report, Diagnostics> {
    let prefix = match &options.fetch.home_path {
        Some(home_path) if options.layer => home_path,
        _ => "",
    };
    let prefix = prefix.parse::<RelPath>().map_err(|why| invalid_request(why.message, why.help))?;
    prepared.plan().write_tar(writer, &prefix, options.owner.unwrap_or_default())
}

pub(super) async fn plan(options: &Plan, output: &mut Output) -> Result<(), Diagnostics> {
    let mut setup = Setup::new(&options.fetch.agent, output)?;
    setup.layout = options.store.add_to(setup.layout)?;
    use_proxy(&mut setup, &options.egress_proxy, Some(&options.home), foreseen_certificate)?;
    let prepared = setup.prepare(&options.fetch, output).await?;
    let report = match Home::open(&options.home) {
        Ok(home) => prepared.plan().diff(&home)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            check_creatable(&options.home).map_err(|error| unusable_home(&options.home, error))?;
            prepared.plan().diff_empty()?
        }
        Err(error) => return Err(unusable_home(&options.home, error).into()),
    };
    output.warn(options.fetch.lock.warning_if_absent());
    if options.check && !report.changes.is_empty() {
        output.found_drift();
    }
    let diff = options.diff.then(|| report.changes.iter().map(Change::text_diff).collect());
    output.prepared(&prepared, report);
    output.diff(diff);
    Ok(())
}

/// Fails as creating this directory and its parents would, but creates nothing.
fn check_creatable(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let existing = directory.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
    Ok(rustix::fs::access(existing.unwrap_or(&directory), Access::WRITE_OK)?)
}
