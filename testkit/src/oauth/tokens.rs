//! The token and the revocation endpoint.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::metadata::text_of;
use super::{CLIENT_SECRET, Form, Grant, Quirk, form};
use crate::http::{Reply, Request, respond, respond_json};

impl Grant {
    pub(super) fn issue(
        &mut self,
        origin: &str,
        request: &Request,
        reply: Reply<'_>,
    ) -> io::Result<()> {
        let form = form(&request.body);
        self.forms.push(form.clone());
        if let Err(error) = self.check(origin, request, &form) {
            let mut answer = json!({ "error": error });
            if self.has(Quirk::EchoesRequestInError) {
                answer["error_description"] = format!("{form:?}").into();
            }
            let status = if self.has(Quirk::ErrorsWith200) { 200 } else { 400 };
            return self.answer(reply, status, &answer);
        }
        let tokens = self.new_tokens(form.contains_key("code"));
        if self.has(Quirk::NestedTokens) {
            return self.answer(reply, 200, &json!({ "ok": true, "authed_user": tokens }));
        }
        self.answer(reply, 200, &tokens)
    }

    pub(super) fn revoke(&mut self, request: &Request, reply: Reply<'_>) -> io::Result<()> {
        self.access = None;
        self.refresh = None;
        self.forms.push(form(&request.body));
        respond(reply, 200, &[], "")
    }

    /// The error for a request that gets no tokens.
    fn check(&self, origin: &str, request: &Request, form: &Form) -> Result<(), &'static str> {
        if !self.is_authenticated(request, form) {
            return Err("invalid_client");
        }
        let resource = (!self.has(Quirk::RefusesResource)).then(|| self.resource(origin));
        if form.get("resource") != resource.as_ref() {
            return Err("invalid_target");
        }
        if let Some(verifier) = form.get("code_verifier") {
            let is_valid = URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
                == self.page["code_challenge"]
                && form["redirect_uri"] == self.page["redirect_uri"]
                && !self.has(Quirk::EchoesRequestInError);
            return if is_valid { Ok(()) } else { Err("invalid_grant") };
        }
        if self.has(Quirk::RefreshWantsScope) && !form.contains_key("scope") {
            return Err("invalid_request");
        }
        if self.refresh.is_none() || form.get("refresh_token") != self.refresh.as_ref() {
            return Err(text_of!(self, Quirk::DeadTokenError).unwrap_or("invalid_grant"));
        }
        Ok(())
    }

    fn is_authenticated(&self, request: &Request, form: &Form) -> bool {
        let in_body = form.get("client_secret").map(String::as_str);
        let in_header = request.header("authorization");
        if self.has(Quirk::WantsSecretInBody) {
            return in_body == Some(CLIENT_SECRET) && in_header.is_none();
        }
        if self.has(Quirk::WantsSecretInHeader) {
            let secret: String = byte_serialize(CLIENT_SECRET.as_bytes()).collect();
            let pair = STANDARD.encode(format!("{}:{secret}", self.page["client_id"]));
            return in_header == Some(&format!("Basic {pair}")) && in_body.is_none();
        }
        true
    }

    fn new_tokens(&mut self, is_sign_in: bool) -> Value {
        self.issued += 1;
        self.access = Some(format!("access-{}", self.issued));
        let mut tokens = json!({ "access_token": self.access, "token_type": "Bearer" });
        if self.was_asked_for_refresh_token() && (is_sign_in || !self.has(Quirk::KeepsRefreshToken))
        {
            self.refresh = Some(format!("refresh-{}", self.issued));
            tokens["refresh_token"] = json!(self.refresh);
        }
        if !self.has(Quirk::NoLifetime) {
            tokens["expires_in"] =
                if self.has(Quirk::LifetimeAsText) { json!("3599") } else { json!(3600) };
        }
        tokens
    }

    fn was_asked_for_refresh_token(&self) -> bool {
        self.quirks.iter().all(|quirk| {
            let Quirk::RefreshOnlyWith(name, word) = quirk else { return true };
            self.page.get(*name).is_some_and(|value| value.split(' ').any(|given| given == *word))
        })
    }

    fn answer(&self, reply: Reply<'_>, status: u16, fields: &Value) -> io::Result<()> {
        if !self.has(Quirk::FormEncodedAnswers) {
            return respond_json(reply, status, fields);
        }
        let mut body = Serializer::new(String::new());
        for (name, value) in fields.as_object().unwrap() {
            body.append_pair(name, value.to_string().trim_matches('"'));
        }
        respond(reply, status, &["Content-Type: application/x-www-form-urlencoded"], body.finish())
    }
}
