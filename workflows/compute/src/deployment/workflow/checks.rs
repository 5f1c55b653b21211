//! Asks one check's question of the outside world. Only here are a check's secrets opened.

use rollset_engine::Permit;
use rollset_spec::{
    COMPUTER_NAME, CampaignId, Check, CheckEndpoint, CheckKind, CheckSecret, Drain, Http, PRIVATE_IP,
    ScaleSetId, Webhook, When, one_line, printable,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::{Host, Position, Url};

use super::{DeploymentWorkflow, Scoped};
use crate::checks::{About, Answered, CheckResult, CommandCall, ImageChange, Question, judge_alerts};
use crate::ports::{ArmError, CommandId, ErrorClass, Execution, HookReply, HookRequest, Instance, Script};
use crate::run::{Comparison, PortError, RunId};
use crate::secrets::{SHORTEST_FRAGMENT, Scrubber, endpoint_url, hook_url, webhook_headers};

/// How much of a guest's or a hook's words is kept as the reason for a failure.
const LONGEST_REASON: usize = 300;

/// Why a question got no further.
#[derive(derive_more::From)]
pub(super) enum Unanswered {
    /// It is worth asking again, for this reason.
    ForNow(String),
    /// rollset itself may not or cannot ask, so the run halts at once.
    Refused(PortError),
}

impl From<ArmError> for Unanswered {
    fn from(error: ArmError) -> Self {
        Self::ForNow(error.to_string())
    }
}

/// An endpoint with its secrets opened.
pub(super) struct OpenEndpoint {
    pub url: String,
    pub headers: Vec<(String, SecretString)>,
}

impl DeploymentWorkflow {
    pub(super) async fn answer<T: Sync>(
        &self,
        scoped: &Scoped<T>,
        run: &RunId,
        images: &ImageChange,
        question: &Question,
    ) -> Result<Answered, PortError> {
        self.config.allowed.check(&scoped.id, &question.check, &self.config.keyring)?;
        let asked = match &question.check.kind {
            CheckKind::Webhook(webhook) => {
                let body = json!({ "target": scoped.id, "image": images });
                self.post(Some(scoped), run, body, question, webhook).await.map(|result| (result, None))
            }
            CheckKind::Drain(drain) => {
                self.drain(scoped, run, question, drain).await.map(|result| (result, None))
            }
            _ => self.read_for(&scoped.id.to_string(), question).await,
        };
        answered(question, asked)
    }

    /// Asks a check of a campaign's wave, which is about no one set.
    pub async fn answer_for_wave(
        &self,
        id: &CampaignId,
        run: &RunId,
        wave: &str,
        images: &[String],
        question: &Question,
    ) -> Result<Answered, PortError> {
        self.config.allowed.check(id, &question.check, &self.config.keyring)?;
        let asked = match &question.check.kind {
            CheckKind::Webhook(webhook) => {
                let body = json!({ "target": id, "wave": wave, "images": images, "image": null });
                self.post::<()>(None, run, body, question, webhook).await.map(|result| (result, None))
            }
            _ => self.read_for(&id.to_string(), question).await,
        };
        answered(question, asked)
    }

    /// Asks a check that only reads.
    async fn read_for(
        &self,
        id: &str,
        question: &Question,
    ) -> Result<(CheckResult, Option<Comparison>), Unanswered> {
        let result = match &question.check.kind {
            CheckKind::Http(http) => self.get(question, http).await?,
            CheckKind::Alerts(alerts) => {
                let rules =
                    alerts.rules.iter().map(|id| self.config.azure.alert_rule(id)).collect::<Vec<_>>();
                let rules = futures::future::try_join_all(rules).await?;
                judge_alerts(&alerts.rules.iter().zip(rules).collect::<Vec<_>>(), question.began)
            }
            CheckKind::Metric(_) | CheckKind::Prometheus(_) => return self.measure(id, question).await,
            CheckKind::Webhook(_) | CheckKind::Drain(_) | CheckKind::Command(_) => {
                CheckResult::NoAnswer("it cannot be asked without effect".to_owned())
            }
        };
        Ok((result, None))
    }

    /// Reads what a check would read, outside any run, and says what was found or what is wrong.
    pub async fn try_reading(&self, id: &ScaleSetId, question: &Question) -> Result<String, String> {
        match self.read_for(&id.to_string(), question).await {
            Ok((CheckResult::NoAnswer(why), _)) | Err(Unanswered::ForNow(why)) => Err(why),
            Ok((result, _)) => Ok(result.text().clone()),
            Err(Unanswered::Refused(error)) => Err(error.to_string()),
        }
    }

    /// `body` says what is being changed. `scoped` has a set's secrets, which the hook's answer may quote.
    async fn post<T: Sync>(
        &self,
        scoped: Option<&Scoped<T>>,
        run: &RunId,
        mut body: Value,
        question: &Question,
        webhook: &Webhook,
    ) -> Result<CheckResult, Unanswered> {
        let Question { check, about, stage, .. } = question;
        (body["run_id"], body["check"], body["when"]) = (json!(run), json!(check.name), json!(check.when));
        (body["stage"], body["instance"]) = (json!(stage), Value::Null);
        if let About::Instance { instance, is_last } = about {
            let address = match self.private_ip(instance).await {
                // Most hooks need no address, and so need no role that reads one.
                Err(error) if error.class == ErrorClass::Permanent => None,
                address => address?,
            };
            let Instance { id, vm_id, zone, guest, .. } = &**instance;
            body["instance"] = json!({
                "id": id, "vm_id": vm_id, "zone": zone, "name": guest.name, "computer_name": guest.computer_name,
                "private_ip": address,
            });
            if check.when == When::BeforeInstance {
                body["is_last"] = json!(is_last);
            }
        }
        let (OpenEndpoint { url, mut headers }, body) =
            (self.open_endpoint(&webhook.endpoint).await?, body.to_string());
        let url = Url::parse(&url).map_err(|error| error.to_string())?;
        let mut secrets: Vec<_> = headers.iter().map(|(_, value)| value.clone()).collect();
        let path = url[Position::BeforePath..].trim_end_matches('/');
        secrets.push(path.into());
        secrets.extend(
            path.split(['/', '?', '&']).filter(|part| part.len() >= SHORTEST_FRAGMENT).map(Into::into),
        );

        let secret = match &webhook.secret {
            Some(secret) => Some(self.open_for_now(secret).await?),
            None => None,
        };
        let identity = format!("{run} {} {}", question.key, question.since);
        headers.extend(webhook_headers(&identity, &body, secret.as_ref(), self.config.clock.now())?);
        secrets.extend(secret);

        let HookReply { status, mut body } =
            self.config.webhooks.call(&HookRequest { url, headers, body: Some(body) }).await?;
        Ok(match status {
            202 => CheckResult::NotYet("202, not yet".to_owned()),
            200..300 => CheckResult::Passed(status.to_string()),
            409 if check.when == When::BeforeInstance => {
                CheckResult::OthersFirst("409, take the others first".to_owned())
            }
            422 => {
                Scrubber::new(&secrets).hide(&mut body);
                if let Some(scoped) = scoped {
                    self.hide_secrets(scoped, &mut body).await;
                }
                let reason: String = one_line(&body).chars().take(LONGEST_REASON).collect();
                CheckResult::Failed(if reason.is_empty() { "422, with no reason".to_owned() } else { reason })
            }
            _ => CheckResult::NoAnswer(describe_status(status)),
        })
    }

    async fn drain<T: Sync>(
        &self,
        scoped: &Scoped<T>,
        run: &RunId,
        question: &Question,
        drain: &Drain,
    ) -> Result<CheckResult, Unanswered> {
        let instance = question
            .about
            .instances()
            .first()
            .map(|it| json!({ "id": it.id, "vm_id": it.vm_id, "zone": it.zone }));
        let body = json!({ "target": scoped.id, "run_id": run, "instance": instance }).to_string();
        let url = hook_url(drain, &self.config.keyring).map_err(PortError::from)?;
        let reply =
            self.config.webhooks.call(&HookRequest { url, headers: Vec::new(), body: Some(body) }).await?;
        Ok(match reply.status {
            202 => CheckResult::NotYet("202, still draining".to_owned()),
            status @ 200..300 => CheckResult::Passed(status.to_string()),
            status => CheckResult::NoAnswer(describe_status(status)),
        })
    }

    async fn get(&self, question: &Question, http: &Http) -> Result<CheckResult, Unanswered> {
        let OpenEndpoint { url, headers } = self.open_endpoint(&http.endpoint).await?;
        let url = self.fill_in(&url, question.about.instances().first()).await?;
        let HookReply { status, body } =
            self.config.webhooks.call(&HookRequest { url, headers, body: None }).await?;
        Ok(if !http.status.map_or((200..300).contains(&status), |wanted| wanted == status) {
            let wanted = http.status.map_or("2xx".to_owned(), |wanted| wanted.to_string());
            CheckResult::Mismatch(format!("{}, where {wanted} passes", describe_status(status)))
        } else if let Some(text) = http.contains.as_ref().filter(|text| !body.contains(*text)) {
            CheckResult::Mismatch(format!("{status}, with a body that lacks {text:?}"))
        } else {
            CheckResult::Passed(status.to_string())
        })
    }

    /// The URL for one instance. What goes into it cannot lead anywhere that the template does not.
    async fn fill_in(&self, template: &str, instance: Option<&Instance>) -> Result<Url, Unanswered> {
        let mut url = template.to_owned();
        if let Some(instance) = instance.filter(|_| template.contains(PRIVATE_IP)) {
            let address = self.private_ip(instance).await?.filter(std::net::IpAddr::is_ipv4);
            url = url.replace(
                PRIVATE_IP,
                &address.ok_or("it has no private IPv4 address".to_owned())?.to_string(),
            );
        }
        if let Some(instance) = instance.filter(|_| template.contains(COMPUTER_NAME)) {
            // A name such as `2852039166` would be read as an address.
            let is_label = |name: &&String| {
                name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
                    && matches!(Host::parse(name), Ok(Host::Domain(_)))
            };
            let name = instance.guest.computer_name.as_ref().filter(is_label);
            url = url.replace(
                COMPUTER_NAME,
                name.ok_or("it has no computer name that is fit for a URL".to_owned())?,
            );
        }
        Ok(Url::parse(&url).map_err(|error| error.to_string())?)
    }

    async fn private_ip(&self, instance: &Instance) -> Result<Option<std::net::IpAddr>, ArmError> {
        Ok(self.config.azure.private_ips(std::slice::from_ref(instance)).await?.into_values().next())
    }

    pub(super) async fn open_endpoint(&self, endpoint: &CheckEndpoint) -> Result<OpenEndpoint, Unanswered> {
        let url = endpoint_url(endpoint, &self.config.keyring).map_err(PortError::from)?;
        let mut headers = Vec::new();
        for (name, secret) in &endpoint.headers {
            let value = self.open_for_now(secret).await?;
            let value = value.expose_secret().trim();
            if value.contains(char::is_control) {
                return Err(format!(
                    "the value of its header {name} has a line break or a control character"
                )
                .into());
            }
            headers.push((name.clone(), value.into()));
        }
        Ok(OpenEndpoint { url, headers })
    }

    /// A vault that fails is the check's trouble, and must not make the whole run back off.
    async fn open_for_now(&self, secret: &CheckSecret) -> Result<SecretString, Unanswered> {
        self.config.open(secret).await.map_err(|error| match error {
            PortError::VaultUnavailable(_) | PortError::SecretUnreadable(_) => {
                Unanswered::ForNow(error.to_string())
            }
            error => Unanswered::Refused(error),
        })
    }

    pub(super) async fn call_for_command<T: Sync>(
        &self,
        scoped: &Scoped<T>,
        call: &CommandCall,
        permit: Permit<'_>,
    ) -> Result<(), PortError> {
        let azure = &self.config.azure;
        let mut reply = match call {
            CommandCall::Start { id, command, timeout } => {
                self.config.allowed.commands(&scoped.id)?;
                // A shell takes the carriage returns of a file that was saved on Windows for a part of each line.
                let source = command.script.replace("\r\n", "\n");
                let mut script =
                    Script { source, secrets: std::collections::BTreeMap::new(), timeout: *timeout };
                for (name, secret) in &command.secrets {
                    script.secrets.insert(name.clone(), self.config.open(secret).await?);
                }
                tracing::info!("starting the Run Command {}", id.name);
                azure.start_command(id, &script, permit).await
            }
            CommandCall::Delete(id) => azure.delete_command(id, permit).await,
        };
        if let Err(error) = &mut reply {
            self.scrub(scoped, vec![&mut error.message]).await;
        }
        Ok(reply?)
    }

    /// Reads a command, and keeps only the end of what a script that failed has printed.
    pub(super) async fn read_command<T: Sync>(
        &self,
        scoped: &Scoped<T>,
        id: &CommandId,
    ) -> Result<Option<Execution>, PortError> {
        self.config.allowed.set(&scoped.id)?;
        let mut execution = self.config.azure.command(id).await?;
        match &mut execution {
            Some(Execution::Exited { code: 0, said }) => said.clear(),
            Some(Execution::Exited { said, .. } | Execution::Aborted(said)) => {
                self.hide_secrets(scoped, said).await;
                let start = said.char_indices().nth_back(LONGEST_REASON).map_or(0, |(index, _)| index);
                *said = printable(&one_line(&said[start..]));
            }
            Some(Execution::Running) | None => {}
        }
        Ok(execution)
    }

    /// Checks that each of a check's secrets can be opened.
    pub async fn try_secrets(&self, check: &Check) -> Result<(), PortError> {
        for secret in check.secrets() {
            self.config.open(secret).await?;
        }
        Ok(())
    }
}

fn answered(
    question: &Question,
    asked: Result<(CheckResult, Option<Comparison>), Unanswered>,
) -> Result<Answered, PortError> {
    let (mut result, comparison) = match asked {
        Ok(answer) => answer,
        Err(Unanswered::ForNow(why)) => (CheckResult::NoAnswer(why), None),
        Err(Unanswered::Refused(error)) => return Err(error),
    };
    *result.text_mut() = printable(&one_line(result.text()));
    Ok(question.answer(result, comparison))
}

fn describe_status(status: u16) -> String {
    if (300..400).contains(&status) {
        format!("{status}, a redirect, which rollset does not follow")
    } else {
        status.to_string()
    }
}
