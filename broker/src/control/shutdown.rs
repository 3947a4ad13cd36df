use tokio::sync::watch;

use crate::error::Error;

/// The word that a broker is to stop, from an operator or from its cluster. The first one counts.
#[derive(Clone, Debug, Default)]
pub struct Shutdown(watch::Sender<Option<Result<(), String>>>);

impl Shutdown {
    pub fn request(&self) {
        self.decide(Ok(()));
    }

    pub(super) fn force(&self, reason: String) {
        self.decide(Err(reason));
    }

    fn decide(&self, verdict: Result<(), String>) {
        self.0.send_modify(|first| *first = first.take().or(Some(verdict)));
    }

    /// An error if the broker did not ask to stop, but has to.
    pub fn wait_blocking(&self) -> Result<(), Error> {
        futures::executor::block_on(self.wait())
    }

    pub(super) async fn wait(&self) -> Result<(), Error> {
        let mut verdicts = self.0.subscribe();
        let verdict = verdicts.wait_for(Option::is_some).await.expect("the sender is ours").clone();
        verdict.unwrap_or(Ok(())).map_err(Error::Quorum)
    }
}
