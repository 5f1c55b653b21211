//! Calling a function, and judging the handler's reply as the host does.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Context;
use super::app::Function;
use super::process::{Process, Signal};
use crate::lock;

/// How an invocation ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A 2xx with a JSON object.
    Succeeded,
    /// Any other status.
    Status(u16),
    /// A 2xx whose body is not the object that the host expects.
    UnreadableReply,
    /// The connection failed, as when the handler dies.
    Disconnected,
    /// `functionTimeout` passed, and the handler was restarted. An empty reply ends this way too.
    TimedOut,
}

/// One finished invocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    /// The function's name.
    pub function: String,
    /// Which handler ran it.
    pub handler: usize,
    /// That handler's process id at the time.
    pub pid: u32,
    /// How it ended.
    pub outcome: Outcome,
}

impl Invocation {
    /// Whether the host counts it as a failure.
    pub fn failed(&self) -> bool {
        self.outcome != Outcome::Succeeded
    }
}

/// What a handler gives its output bindings, by their names.
pub(super) type Outputs = Map<String, Value>;

#[derive(Deserialize)]
struct Answer {
    #[serde(rename = "Outputs", alias = "outputs")]
    outputs: Option<Outputs>,
    #[serde(rename = "Logs", alias = "logs")]
    logs: Option<Vec<String>>,
}

impl Context {
    /// Invokes `function` and logs the invocation. Only one that succeeds has outputs.
    pub(super) async fn invoke(
        &self,
        process: Process,
        function: &Function,
        envelope: &Value,
    ) -> (Outcome, Outputs) {
        let Process { handler, pid, .. } = process;
        let call = self.call(process, &function.name, envelope);
        let (outcome, outputs) = match tokio::time::timeout(self.config.function_timeout, call).await {
            Ok(Ok(outputs)) => (Outcome::Succeeded, outputs),
            Ok(Err(Outcome::Disconnected)) => {
                // Time for a crash to be noticed. Otherwise a dead port would use up a message's deliveries.
                tokio::time::sleep(Duration::from_millis(50)).await;
                (Outcome::Disconnected, Outputs::new())
            }
            Ok(Err(failure)) => (failure, Outputs::new()),
            Err(_) => {
                self.handlers[handler].signal(pid, Signal::Kill).await;
                (Outcome::TimedOut, Outputs::new())
            }
        };
        let function = function.name.clone();
        lock(&self.invocations).push(Invocation { function, handler, pid, outcome: outcome.clone() });
        (outcome, outputs)
    }

    async fn call(&self, process: Process, function: &str, envelope: &Value) -> Result<Outputs, Outcome> {
        let request = (self.client.post(format!("http://127.0.0.1:{}/{function}", process.port)))
            .header("X-Azure-Functions-InvocationId", uuid::Uuid::new_v4().to_string())
            .header("X-Azure-Functions-HostVersion", "4.1036.0.0")
            .header("User-Agent", "Azure-Functions-Host/4.1036.0.0")
            .json(envelope);
        let response = request.send().await.map_err(|_| Outcome::Disconnected)?;
        if !response.status().is_success() {
            return Err(Outcome::Status(response.status().as_u16()));
        }
        let body = response.bytes().await.map_err(|_| Outcome::Disconnected)?;
        let reply =
            if body.trim_ascii().is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
        let answer = match reply {
            // The real host never completes such an invocation.
            Ok(Value::Null) => std::future::pending().await,
            Ok(object @ Value::Object(_)) => Answer::deserialize(object).ok(),
            _ => None,
        };
        let answer = answer.ok_or(Outcome::UnreadableReply)?;
        for line in answer.logs.unwrap_or_default() {
            self.log(process.handler, &line);
        }
        Ok(answer.outputs.unwrap_or_default())
    }
}
