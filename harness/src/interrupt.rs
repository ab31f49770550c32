//! Ctrl-C and its kin, as something to wait for. The first asks for a clean end, and the second does not wait.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<u8>);

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let (count, receiver) = watch::channel(0u8);
        for kind in [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ] {
            let (mut signals, count) = (signal(kind)?, count.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    count.send_modify(|count| *count = count.saturating_add(1));
                }
            });
        }
        Ok(Self(receiver))
    }

    pub fn has_come(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn wait(&self) {
        self.0.clone().wait_for(|count| *count > 0).await.ok();
    }

    /// Abandons `work` once this many signals have come.
    pub async fn unless<T>(&self, signals: u8, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut count = self.0.clone();
        tokio::select! {
            biased;
            _ = count.wait_for(|count| *count >= signals) => bail!("interrupted"),
            done = work => done,
        }
    }
}
