//! A server that is a child process, with one message to a line.

use std::convert::Infallible;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::buffer::too_large;
use super::channel::Channel;
use super::{Answer, MessageLimit, UpstreamError};

/// How long after a child's output its exit may come, and the other way round.
const EXIT_TIME: Duration = Duration::from_millis(200);
/// Messages that wait for a child to read them.
const QUEUE: usize = 64;

/// Dropping it ends the child and all that it started.
pub(crate) struct StdioServer {
    channel: Arc<Channel>,
    /// One task writes every line, so a call that is cancelled leaves no half of one.
    lines: mpsc::Sender<Vec<u8>>,
    task: AbortHandle,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    /// Leads the child's process group, and kills the group once its input closes. That happens
    /// however this process ends, also by a signal that it can't catch.
    reaper: Child,
}

impl StdioServer {
    pub(crate) fn spawn(command: Command, limit: MessageLimit) -> io::Result<Self> {
        let process = Process::spawn_in_own_group(command)?;
        let channel = Arc::new(Channel::new(limit.budget));
        let (lines, to_write) = mpsc::channel(QUEUE);
        let task = tokio::spawn(process.run(to_write, channel.clone(), limit.bytes));
        Ok(Self { channel, lines, task: task.abort_handle() })
    }

    pub(super) async fn send(
        &self,
        method: &Method,
        body: Bytes,
    ) -> Result<Response<Answer>, UpstreamError> {
        match *method {
            Method::GET => return Ok(self.channel.listen()),
            Method::POST => {}
            _ => return Ok(Answer::empty(StatusCode::METHOD_NOT_ALLOWED)),
        }
        let answers = self.channel.expect_answers(&body);
        if answers.status().is_success() {
            // In JSON, a line can only end between two tokens.
            let mut line = Vec::from(body);
            line.retain(|byte| !matches!(byte, b'\r' | b'\n'));
            line.push(b'\n');
            // If the child has ended, the stream of answers says why.
            let _ = self.lines.send(line).await;
        }
        Ok(answers)
    }

    pub(super) fn channel(&self) -> Arc<Channel> {
        self.channel.clone()
    }
}

impl Drop for StdioServer {
    fn drop(&mut self) {
        self.task.abort();
        self.channel.end("it was stopped");
    }
}

impl Process {
    fn spawn_in_own_group(mut command: Command) -> io::Result<Self> {
        let reaper = Command::new("/bin/sh")
            .args(["-c", "read -r _; kill -s KILL 0"])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let group =
            reaper.id().and_then(|id| i32::try_from(id).ok()).ok_or(io::ErrorKind::NotFound)?;
        let mut child =
            command.process_group(group).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { child, input, output, reaper })
    }

    async fn run(self, lines: mpsc::Receiver<Vec<u8>>, channel: Arc<Channel>, line_bytes: usize) {
        let Self { mut child, input, output, reaper: _reaper } = self;
        // What the child started may keep its output open after it has gone.
        let exit = async {
            let status = child.wait().await;
            sleep(EXIT_TIME).await;
            status
        };
        let why = tokio::select! {
            read = read_lines(output, &channel, line_bytes) => match read {
                Ok(()) => match timeout(EXIT_TIME, child.wait()).await {
                    Ok(status) => describe(status),
                    Err(_) => "it closed its output".to_owned(),
                },
                Err(error) => error.to_string(),
            },
            status = exit => describe(status),
            never = write_lines(input, lines) => match never {},
        };
        channel.end(why);
    }
}

fn describe(exit: io::Result<ExitStatus>) -> String {
    exit.map_or_else(|error| error.to_string(), |status| format!("it ended with {status}"))
}

async fn read_lines(output: ChildStdout, channel: &Channel, line_bytes: usize) -> io::Result<()> {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        match (&mut output).take(line_bytes as u64 + 1).read_until(b'\n', &mut line).await? {
            0 => return Ok(()),
            length if length > line_bytes => return Err(too_large()),
            _ => channel.deliver(&String::from_utf8_lossy(&line)).await,
        }
    }
}

/// A child that no longer reads may still have something to say, so this never ends.
async fn write_lines(mut input: ChildStdin, mut lines: mpsc::Receiver<Vec<u8>>) -> Infallible {
    while let Some(line) = lines.recv().await {
        let _ = input.write_all(&line).await;
    }
    std::future::pending().await
}
