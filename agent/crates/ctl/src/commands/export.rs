//! `export`: writes one instant of a volume as a tar archive.

mod destination;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use croft_kube::node::may_be_on;
use croft_model::{
    duration,
    parameters::LONGEST_PAUSE,
    protocol::{Exported, TransferWork, Volume},
};
use croft_stream::Channel;
use kube::ResourceExt;

use self::destination::Destination;
use crate::{
    agent::Agent,
    console::{Confirmation, keep_output_for_data, say},
    inventory::{Inventory, State},
    meter::{ArchiveMeter, Bandwidth},
    rebind::read_bound_pvc,
    session::{Session, parse_name},
};

const EXAMPLES: &str = "Examples:
  # Write an archive, which tar -xf unpacks
  kubectl croft export data -n db -f data.tar

  # Back it up with restic
  restic backup --stdin-from-command -- kubectl croft export data -n db -f - --yes";

/// The arguments of `export`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Export {
    /// The PVC. Its pods can go on running.
    #[arg(value_parser = parse_name)]
    claim: String,
    /// The archive to write, or - for standard output.
    #[arg(short, long)]
    file: PathBuf,
    /// How long the pods that write to the volume may be paused, as for a snapshot.
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_pause)]
    max_pause: Duration,
    #[command(flatten)]
    rate: Bandwidth,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Export {
    /// Exports the PVC's volume.
    pub async fn run(self, session: &Session) -> Result<()> {
        let is_stdout = self.file == Path::new("-");
        if is_stdout {
            keep_output_for_data();
        }
        let (node, volume) = self.find_volume(session).await?;
        if !self
            .confirmation
            .confirm(&self.describe(session, &node, &volume, is_stdout))?
        {
            return Ok(());
        }
        ensure!(
            !is_stdout || !io::stdout().is_terminal(),
            "an archive is not written to a terminal; pipe it, or name a file"
        );

        let destination = Destination::open(&self.file, is_stdout)
            .with_context(|| format!("cannot write {}", self.file.display()))?;
        let request = TransferWork::Export {
            volume: volume.address(),
            max_pause: self.max_pause,
            version: croft_stream::VERSION.into(),
        };
        let bandwidth = self.rate.bandwidth;
        let write = move |exported: Exported, channel: &mut Channel| {
            let mut meter = ArchiveMeter::new("exporting", exported.used, bandwidth);
            destination
                .fill(|archive| croft_archive::pack(&exported, channel, archive, &mut meter))?;
            Ok(meter.summary())
        };

        let agent = Agent::on_node(session, &node).await?;
        let summary = agent
            .export(session, &request, write)
            .await
            .context("the export failed")?;
        say(format!("exported {summary}"));
        Ok(())
    }

    /// Returns the node and the volume that the PVC is bound to.
    async fn find_volume(&self, session: &Session) -> Result<(String, Volume)> {
        let (_, pv) = read_bound_pvc(session, &self.claim).await?;
        let inventory = Inventory::collect_from(session, |node| may_be_on(&pv, node)).await?;

        let items = inventory.items();
        let item = items
            .iter()
            .find(|item| item.pv.is_some_and(|listed| listed.uid() == pv.uid()));
        let item = item.filter(|item| item.disk_path().is_none());
        let item = item.with_context(|| {
            format!(
                "claim {} is not on a volume in one of croft's pools",
                self.claim
            )
        })?;
        inventory.require_answer_of(&item.node)?;
        let volume = item.volume.filter(|_| item.state == State::Bound);
        let volume = volume.with_context(|| {
            format!(
                "volume {} is {}; see kubectl croft doctor",
                item.name, item.state
            )
        })?;
        Ok((item.node.clone(), volume.clone()))
    }

    fn describe(
        &self,
        session: &Session,
        node: &str,
        volume: &Volume,
        is_stdout: bool,
    ) -> Vec<String> {
        let claim = format!("claim {}/{} on {node}", session.namespace, self.claim);
        let instant = if volume.mounted {
            format!(
                "take a temporary snapshot of {claim}, which may pause its pods for up to {:?}",
                self.max_pause
            )
        } else {
            format!("read {claim}, which no pod can mount meanwhile")
        };
        let destination = match (is_stdout, self.file.is_file()) {
            (true, _) => "standard output".into(),
            (false, true) => format!(
                "{}, REPLACING that once the archive is whole",
                self.file.display()
            ),
            (false, false) => self.file.display().to_string(),
        };
        vec![instant, format!("write a tar archive to {destination}")]
    }
}

fn parse_pause(text: &str) -> Result<Duration> {
    let pause = duration::parse(text)?;
    ensure!(pause <= LONGEST_PAUSE, "the longest pause is 1h");
    Ok(pause)
}
