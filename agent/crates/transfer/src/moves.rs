//! Does the steps of a move for the plugin. Every function here blocks.

use std::{mem, sync::Arc};

use anyhow::{Context, Result, bail};
use croft_model::{
    protocol::{Moving, Outgoing, Receiving, Route, TransferWork},
    sync::lock,
    volume::incoming_handle,
};
use croft_pool::{Pool, Progress};
use serde_json::{Value, to_value};

use crate::{
    Transfers, observe_pass,
    outbox::{dial, greet},
};

impl Transfers {
    /// Does one step of a move, and returns its answer.
    pub fn step_of_move(&self, work: TransferWork, progress: &Progress) -> Result<Value> {
        let key = self.identity().public_key.clone();
        let answer = match work {
            TransferWork::Hold { moving, level } => {
                self.outbox.note_use(moving.transfer);
                let (record, pods) =
                    self.pool_of(&moving)?
                        .hold(&moving.volume.handle, moving.transfer, level)?;
                return Ok(to_value(Outgoing::new(record, key, pods))?);
            }
            TransferWork::Receive {
                moving,
                original,
                sender_key,
            } => {
                let pool = self.pool_of(&moving)?;
                let incoming = incoming_handle(moving.transfer);
                // An interrupted plugin leaves its pass running, and a dead sender its connection.
                self.inbox.cancel(&incoming);
                let volume = pool.expect_move(&original, moving.transfer, &self.node.name)?;
                let port = self
                    .inbox
                    .grant(self.identity(), pool, &incoming, &sender_key)?;
                to_value(Receiving::new(volume.into(), key, port))?
            }
            TransferWork::Send {
                moving,
                route,
                is_final,
            } => to_value(self.send_pass(&moving, &route, is_final, progress)?)?,
            TransferWork::Activate { moving, pv_uid } => to_value(
                self.pool_of(&moving)?
                    .activate(&moving.volume.handle, moving.transfer, &pv_uid)?,
            )?,
            TransferWork::Retire {
                moving,
                keep_seconds,
            } => {
                self.outbox.end(moving.transfer);
                to_value(self.pool_of(&moving)?.retire(
                    &moving.volume.handle,
                    moving.transfer,
                    keep_seconds,
                )?)?
            }
            TransferWork::Release(moving) => {
                self.outbox.end(moving.transfer);
                to_value(
                    self.pool_of(&moving)?
                        .release_hold(&moving.volume.handle, moving.transfer)?,
                )?
            }
            TransferWork::Discard(moving) => {
                self.inbox.cancel(&incoming_handle(moving.transfer));
                to_value(
                    self.pool_of(&moving)?
                        .discard_incoming(&moving.volume.handle, moving.transfer)?,
                )?
            }
            _ => bail!("this agent cannot do that"),
        };
        self.pools.refresh();
        Ok(answer)
    }

    /// Returns how many bytes the pass has sent.
    fn send_pass(
        &self,
        moving: &Moving,
        route: &Route,
        is_final: bool,
        progress: &Progress,
    ) -> Result<u64> {
        let pool = self.pool_of(moving)?;
        let id = &moving.volume.handle;
        let session = self.outbox.session(moving.transfer)?;
        let unreachable = || {
            format!(
                "cannot reach the other agent at {}; check that it runs, and that no NetworkPolicy or \
                 firewall blocks that port",
                route.address
            )
        };
        let stream = dial(route).with_context(unreachable)?;
        session.replace_stream(Some(&stream));
        let mut channel = greet(
            &stream,
            self.identity(),
            route,
            &incoming_handle(moving.transfer),
        )
        .with_context(|| format!("the agent at {} does not accept the volume", route.address))?;

        let mut departure = lock(&session.departure);
        let outcome = observe_pass("send", || {
            if is_final {
                pool.send_final(
                    id,
                    moving.transfer,
                    mem::take(&mut departure),
                    &mut channel,
                    progress,
                )
            } else {
                pool.send_live(id, &mut departure, &mut channel, progress)
            }
        });
        session.note_use();
        outcome?;
        Ok(channel.bytes_sent())
    }

    fn pool_of(&self, moving: &Moving) -> Result<&Arc<Pool>> {
        self.pools.at(&moving.volume)
    }
}
