//! Finds the coordinator of a group or a transaction, and finds it again after a fault.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_core::request::{Request, Response};

use crate::connection::no_reply;
use crate::{Client, Error, Result};

/// A coordinator that works answers within `offsets.commit.timeout.ms`, which is 5 s by default.
const ATTEMPT_TIME: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub(crate) struct Whereabouts {
    question: Request,
    address: Arc<Mutex<Option<Address>>>,
}

impl Whereabouts {
    /// Any broker answers `question` with the coordinator.
    pub(crate) fn new(question: Request) -> Self {
        Self { question, address: Arc::default() }
    }

    fn known(&self) -> MutexGuard<'_, Option<Address>> {
        self.address.lock().expect("nothing panics while it holds the address")
    }

    async fn find(&self, client: &Client) -> Result<Address> {
        if let Some(address) = self.known().clone() {
            return Ok(address);
        }
        let Response::Coordinator(broker) = client.call_any(self.question.clone()).await? else {
            return Err(Error::unexpected_reply());
        };
        Ok(self.known().insert(broker.address).clone())
    }

    /// One attempt.
    pub(crate) async fn call(&self, client: &Client, request: Request) -> Result<Response> {
        let response = async {
            let address = self.find(client).await?;
            let response = tokio::time::timeout(ATTEMPT_TIME, client.call(&address, request)).await;
            response.map_err(|_| no_reply(&address, ATTEMPT_TIME))?
        };
        response.await.inspect_err(|error| _ = self.known().take_if(|_| error.is_retriable()))
    }
}
