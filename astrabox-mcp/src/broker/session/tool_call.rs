//! A call of a tool, through as many requests as the server makes of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::error::Refusal;
use super::request::CancelOnDrop;
use super::stateless::{MirroredArgument, mirrored_arguments};
use super::{Lifecycle, Message, RequestError, Session};
use crate::broker::Json;
use crate::broker::json::why_unreadable;
use crate::upstream::json;

/// Between two requests for one call, if the server names no time: at first, and at most.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What a tool's definition asks of each call.
#[derive(Default)]
pub(in crate::broker) struct CallRules {
    must_be_task: bool,
    mirrored: Vec<MirroredArgument>,
}

/// Why a call has no result.
pub(in crate::broker) struct FailedCall {
    pub error: RequestError,
    /// Whether the server had accepted the call, and so may have done some of its work.
    pub has_begun: bool,
}

impl Session {
    /// The error says what is wrong with the definition, to follow "it".
    pub(in crate::broker) fn rules_for(&self, tool: &Value) -> Result<CallRules, String> {
        let mut rules = CallRules::default();
        match self.lifecycle {
            Lifecycle::Handshake => {
                rules.must_be_task = self.capabilities().takes_tasks
                    && tool["execution"]["taskSupport"] == "required";
            }
            Lifecycle::Stateless if self.is_over_http() => {
                rules.mirrored = mirrored_arguments(&tool["inputSchema"])?
            }
            Lifecycle::Stateless => {}
        }
        Ok(rules)
    }

    /// MCP's `CallToolResult`.
    pub(in crate::broker) async fn call_tool(
        self: &Arc<Self>,
        tool: &str,
        arguments: &Json,
        rules: &CallRules,
    ) -> Result<Json, FailedCall> {
        let mut message =
            Message::new("tools/call").with("name", tool).with("arguments", arguments);
        message
            .headers
            .extend(rules.mirrored.iter().filter_map(|argument| argument.header_for(arguments)));
        if rules.must_be_task {
            message = message.with("task", &json!({}));
        }
        let first =
            self.request(&message).await.map_err(|error| FailedCall { error, has_begun: false })?;
        self.follow(message, first, rules)
            .await
            .map_err(|error| FailedCall { error, has_begun: true })
    }

    /// Goes on from a call's first result to its last.
    async fn follow(
        self: &Arc<Self>,
        mut message: Message,
        mut result: String,
        rules: &CallRules,
    ) -> Result<Json, RequestError> {
        let mut pause = FIRST_PAUSE;
        loop {
            if rules.must_be_task
                && let Some(task) = json::member(&result, "task")
            {
                return self.finish_task(task).await;
            }
            match json::member(&result, "resultType").and_then(json::text).as_deref() {
                Some("task") => return self.finish_task(&result).await,
                Some("input_required") => {
                    message = message.with("requestState", &state_to_return(&result)?)
                }
                _ => return parse_result(&result),
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            result = self.request(&message).await?;
        }
    }

    /// Waits for the result of a task. If this future is dropped, the task is cancelled.
    async fn finish_task(self: &Arc<Self>, task: &str) -> Result<Json, RequestError> {
        let id = required(task, "taskId")?;
        let about_task = |method| Message::new(method).with("taskId", &id);
        let running = CancelOnDrop::new(self, |session| {
            let cancel = about_task("tasks/cancel");
            let sender = session.clone();
            session.in_background(async move { sender.request(&cancel).await });
        });
        let result = match self.lifecycle {
            Lifecycle::Handshake => self.request(&about_task("tasks/result")).await?,
            Lifecycle::Stateless => self.poll_task(&about_task("tasks/get")).await?,
        };
        running.finish();
        parse_result(&result)
    }

    async fn poll_task(self: &Arc<Self>, get: &Message) -> Result<String, RequestError> {
        let mut pause = FIRST_PAUSE;
        loop {
            let task = self.request(get).await?;
            let field = |name| json::member(&task, name);
            match field("status").and_then(json::text).as_deref() {
                Some("working") => {}
                Some("completed") => return Ok(field("result").unwrap_or_default().to_owned()),
                Some("input_required") => return Err(needs_input()),
                _ => {
                    let why = field("error").or(field("statusMessage"));
                    return Err(RequestError::Refused(Refusal::of_error(
                        why.unwrap_or("the task ended without a result"),
                    )));
                }
            }
            let asked = field("pollIntervalMs").and_then(|milliseconds| milliseconds.parse().ok());
            sleep(asked.map_or(pause, Duration::from_millis).max(FIRST_PAUSE)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// What a server that is not done wants back with the next try, if that is all it wants.
fn state_to_return(result: &str) -> Result<Json, RequestError> {
    if json::members(json::member(result, "inputRequests").unwrap_or_default()).next().is_some() {
        return Err(needs_input());
    }
    required(result, "requestState")
}

fn needs_input() -> RequestError {
    RequestError::Unusable(
        "the tool asks for a person's or a model's input, which the broker doesn't offer"
            .to_owned(),
    )
}

fn required(object: &str, key: &str) -> Result<Json, RequestError> {
    let value = json::member(object, key).and_then(|value| value.parse().ok());
    value.ok_or_else(|| RequestError::Unusable(format!("the server's answer has no `{key}`")))
}

fn parse_result(result: &str) -> Result<Json, RequestError> {
    if !result.starts_with('{') {
        return Err(RequestError::Unusable("the tool's result is not an object".to_owned()));
    }
    result.parse().map_err(|error| {
        RequestError::Unusable(format!("the tool's result {}", why_unreadable(result, &error)))
    })
}
