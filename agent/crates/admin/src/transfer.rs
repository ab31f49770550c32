//! Carries out the administrator's requests that take a volume's data somewhere. Every function
//! here blocks.

use std::io::Write;

use anyhow::{Result, ensure};
use croft_model::{
    mount_options::Options,
    parameters::{self, Parameters},
    protocol::{Exported, Line, TransferWork, Unpack, Volume},
};
use croft_pool::Progress;
use croft_stream::{Channel, Frame};
use serde_json::{Value, to_value};

use crate::Admin;
use crate::{
    pipes::{Input, Output},
    work::{choose_pool, prepare_import},
};

/// Does the work, and returns its answer.
pub fn execute(
    admin: &Admin,
    work: TransferWork,
    progress: &Progress,
    input: Input,
    output: Output,
) -> Result<Value> {
    let pools = &admin.pools;
    let volume = match work {
        TransferWork::Export {
            volume,
            max_pause,
            version,
        } => {
            require_version(&version)?;
            let mut channel = Channel::writing(output.clone());
            let mut has_begun = false;
            let mut announce = |exported: Exported| {
                has_begun = true;
                let line = serde_json::to_string(&Line::Done(to_value(exported)?))?;
                output.clone().write_all((line + "\n").as_bytes())
            };
            let outcome =
                pools
                    .at(&volume)?
                    .export(&volume.handle, max_pause, &mut announce, &mut channel);
            if let (Err(error), true) = (&outcome, has_begun) {
                channel.pose(&Frame::Failed(error.to_string())).ok();
            }
            pools.refresh();
            return Ok(to_value(outcome?)?);
        }
        TransferWork::Unpack(request) => unpack(admin, *request, input)?,
        TransferWork::CompleteUnpacked(volume) => {
            pools.at(&volume)?.complete_unpacked(&volume.handle)?.into()
        }
        TransferWork::ImportLive { import, bandwidth } => {
            let (pool, request, source) = prepare_import(admin, *import)?;
            pool.import_live(&request, &source, bandwidth, progress)?
                .into()
        }
        step => {
            if let TransferWork::Receive { original, .. } = &step {
                croft_io::limits::require_support(original.io_limits())?;
            }
            return admin.transfers.step_of_move(step, progress);
        }
    };
    pools.refresh();
    Ok(to_value(volume)?)
}

fn unpack(admin: &Admin, unpack: Unpack, input: Input) -> Result<Volume> {
    require_version(&unpack.version)?;
    let class = parameters::class_with(unpack.parameters);
    let parameters = Parameters::of(&class, &admin.pools.names())?;
    Options::parse(&unpack.origin.mount_options, false)?;

    let request = parameters.request(unpack.handle, unpack.size, unpack.is_block, unpack.origin);
    let pool = choose_pool(&admin.pools, &class, &request)?;
    let volume = pool.unpack(
        &request,
        parameters::sector_size(&class),
        &mut Channel::reading(input),
    )?;
    Ok(volume.into())
}

fn require_version(version: &str) -> Result<()> {
    ensure!(
        version == croft_stream::VERSION,
        "the plugin and the agent have different stream formats; use the plugin of the agent's version"
    );
    Ok(())
}
