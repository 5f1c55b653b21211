//! What the workflows need of single instances: their addresses, Run Command, and what they say when they fail.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use rollset_engine::Permit;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::arm_error::ArmError;
use super::instance::{Instance, VmId};

/// The calls that go to one instance, whichever kind of set or group it is in.
#[async_trait]
pub trait Guests: Send + Sync {
    /// The primary private address of each of one set's instances that has one.
    async fn private_ips(&self, instances: &[Instance]) -> Result<BTreeMap<VmId, IpAddr>, ArmError>;

    /// Creates a managed Run Command, which starts its script.
    async fn start_command(
        &self,
        id: &CommandId,
        script: &Script,
        permit: Permit<'_>,
    ) -> Result<(), ArmError>;

    /// How a command's script is doing. `None` if there is no such command.
    async fn command(&self, id: &CommandId) -> Result<Option<Execution>, ArmError>;

    /// Starts to delete a command, which stops its script. One that does not exist is no error.
    async fn delete_command(&self, id: &CommandId, permit: Permit<'_>) -> Result<(), ArmError>;

    /// What Azure, the VM agent and each extension say of the instance, a line for each status.
    async fn statuses(&self, instance: &Instance) -> Result<Vec<String>, ArmError>;

    /// The end of the instance's serial log, as it is.
    async fn serial_log(&self, instance: &Instance) -> Result<String, ArmError>;
}

/// A managed Run Command. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandId {
    /// The ARM id of its instance.
    pub instance: String,
    /// The instance's region.
    pub location: String,
    /// Its name, which no other command on the instance has ever had.
    pub name: String,
}

/// What a command runs.
pub struct Script {
    /// The script's text.
    pub source: String,
    /// Its protected parameters.
    pub secrets: BTreeMap<String, SecretString>,
    /// When the guest kills it.
    pub timeout: Duration,
}

/// How far a script has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Execution {
    /// It has not ended.
    Running,
    /// It has ended by itself.
    Exited {
        /// Its exit code.
        code: i64,
        /// The end of what it printed: its errors, or else its output.
        said: String,
    },
    /// It will never give an exit code, for this reason.
    Aborted(String),
}
