//! Reading a server's list of tools, page by page and within limits. A tool or a page that can't be
//! read is left out, with the reason.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::Supervisor;
use crate::broker::json::{count_values, why_unreadable};
use crate::broker::session::{CallRules, Message, RequestError, Session};
use crate::broker::{BrokerServer, Json, LeftOut, Tool};
use crate::upstream::json;

/// Tools of one server, and pages of its list.
const TOOLS: usize = 10_000;
/// Bytes of JSON in all the pages of one server's list.
const LIST_BYTES: usize = 16 << 20;
/// Values in those pages.
const LIST_VALUES: usize = 1_000_000;

/// What a server last listed, whether its filter allows it or not.
#[derive(Default)]
pub(super) struct Listing {
    /// By their names at the server.
    pub tools: BTreeMap<String, ListedTool>,
    /// Why each of these tools can't be offered.
    pub unusable: BTreeMap<String, String>,
    pub nameless: usize,
    /// Why the list ends before its last page.
    pub cut_short: Option<String>,
}

pub(super) struct ListedTool {
    pub tool: Tool,
    pub rules: CallRules,
}

/// How much of a list has come so far.
#[derive(Default)]
struct Size {
    pages: usize,
    tools: usize,
    bytes: usize,
    values: usize,
}

impl Supervisor {
    /// Fails if the first page does, or if the list is past a limit.
    pub(super) async fn read_list(
        &self,
        session: &Arc<Session>,
        deadline: Instant,
    ) -> Result<Listing, RequestError> {
        let mut listing = Listing::default();
        if !session.has_tools() {
            return Ok(listing);
        }
        let mut size = Size::default();
        let mut cursors = HashSet::new();
        let mut page = self.read_page(session, None, deadline).await?;
        loop {
            size.add(&page)?;
            let known = listing.tools.len();
            for tool in json::elements(json::member(&page, "tools").unwrap_or_default()) {
                self.add_tool(&mut listing, session, tool);
            }
            let cursor =
                json::member(&page, "nextCursor").and_then(|cursor| cursor.parse::<Json>().ok());
            let Some(cursor) = cursor else { return Ok(listing) };
            let goes_in_circles =
                !cursors.insert(cursor.to_string()) && listing.tools.len() == known;
            if goes_in_circles {
                return Ok(listing);
            }
            page = match self.read_page(session, Some(&cursor), deadline).await {
                Ok(page) => page,
                // An empty cursor is a cursor, but some servers mean the end by it.
                Err(RequestError::Refused(refusal))
                    if cursor.as_str() == r#""""# && !refusal.is_temporary() =>
                {
                    return Ok(listing);
                }
                Err(error) => {
                    listing.cut_short =
                        Some(self.quote(&format!("page {} failed: {error}", size.pages + 1)));
                    return Ok(listing);
                }
            };
        }
    }

    async fn read_page(
        &self,
        session: &Arc<Session>,
        cursor: Option<&Json>,
        deadline: Instant,
    ) -> Result<String, RequestError> {
        let mut message = Message::new("tools/list");
        if let Some(cursor) = cursor {
            message = message.with("cursor", cursor);
        }
        let page = timeout_at(deadline, session.request(&message)).await;
        let page = page.map_err(|_| RequestError::Broken(self.too_late()))??;
        // Go writes an empty list as `null`.
        let is_list = |tools: &str| tools.starts_with('[') || tools == "null";
        if !json::members(&page).any(|(key, value)| key == "tools" && is_list(value)) {
            return Err(RequestError::Unusable(
                "its answer to `tools/list` has no list of tools".to_owned(),
            ));
        }
        Ok(page)
    }

    fn add_tool(&self, listing: &mut Listing, session: &Session, definition: &str) {
        let name = json::member(definition, "name").and_then(json::text);
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            listing.nameless += 1;
            return;
        };
        match self.read_tool(session, &name, definition) {
            Ok(tool) => drop(listing.tools.insert(name.into_owned(), tool)),
            Err(why) => drop(
                listing
                    .unusable
                    .insert(name.into_owned(), self.quote(&format!("its definition {why}"))),
            ),
        }
    }

    fn read_tool(
        &self,
        session: &Session,
        name: &str,
        definition: &str,
    ) -> Result<ListedTool, String> {
        let BrokerServer { server, options, .. } = &self.config;
        let mut listed: Value =
            serde_json::from_str(definition).map_err(|error| why_unreadable(definition, &error))?;
        if !listed["inputSchema"].is_object() {
            return Err("has no object as its `inputSchema`".to_owned());
        }
        let rules = session.rules_for(&listed)?;
        let annotations = listed["annotations"].take();
        let tool = Tool {
            name: self.settings.naming.name(server.name.as_str(), name),
            server: server.name.to_string(),
            tool: name.to_owned(),
            description: listed["description"].as_str().unwrap_or_default().to_owned(),
            input_schema: listed["inputSchema"].take(),
            annotations: (options.trust_annotations && annotations.is_object())
                .then_some(annotations),
            pinned: options.pin.contains(name),
        };
        Ok(ListedTool { tool, rules })
    }

    /// What is missing from a list, of the tools that the server's filter allows.
    pub(super) fn left_out(&self, listing: &Listing) -> Vec<LeftOut> {
        let mut left_out = Vec::new();
        for (tool, reason) in &listing.unusable {
            if self.config.server.tools.allows(tool) {
                left_out.push(LeftOut { tool: Some(tool.clone()), reason: reason.clone() });
            }
        }
        if listing.nameless > 0 {
            let reason = format!("{} of its entries had no name", listing.nameless);
            left_out.push(LeftOut { tool: None, reason });
        }
        left_out.extend(listing.cut_short.clone().map(|reason| LeftOut { tool: None, reason }));
        left_out
    }
}

impl Size {
    fn add(&mut self, page: &str) -> Result<(), RequestError> {
        self.pages += 1;
        self.tools += json::elements(json::member(page, "tools").unwrap_or_default()).count();
        self.bytes += page.len();
        self.values += count_values(page);
        let why = if self.pages > TOOLS || self.tools > TOOLS {
            format!("it lists more than {TOOLS} tools or pages")
        } else if self.bytes > LIST_BYTES || self.values > LIST_VALUES {
            format!(
                "its list of tools is larger than {} MiB or {LIST_VALUES} values",
                LIST_BYTES >> 20
            )
        } else {
            return Ok(());
        };
        Err(RequestError::Unusable(why))
    }
}
