//! Copies an import's source while its pods still run, so that little is left once they have stopped.

use std::io;

use croft_model::{
    location::LocatedVolume,
    quantity::Bytes,
    sync::lock,
    volume::{Record, Request, State},
};
use croft_sys::{
    copy::Measure,
    mirror::{self, Baseline, Pass},
};

use super::{Source, copy_failed, imported_from, require_import_of, require_same_directory};
use crate::{
    Error, Fault, Pool, Progress, disk::Disk, filesystem::Filesystem, transfer::require_fits,
};

/// The key in [`Record::later`] that says that the copy is brought up to date, and not made afresh.
const LIVE_KEY: &str = "importedLive";

pub fn was_begun(record: &Record) -> bool {
    record.later.contains_key(LIVE_KEY)
}

impl Pool {
    /// Makes one pass over a source that may be changing. [`import`](Self::import) then copies only
    /// what has changed since.
    pub fn import_live(
        &self,
        request: &Request,
        source: &Source,
        bandwidth: Option<Bytes>,
        progress: &Progress,
    ) -> Result<LocatedVolume, Error> {
        self.with_volume(&request.handle, |disk| {
            let existing = disk.find_record(&request.handle)?;
            if let Some(record) = &existing {
                if record.state != State::Creating {
                    return Err(Fault::Kept(record.handle.clone(), "its import has ended"));
                }
                require_import_of(record, source)?;
                require_same_directory(record, source)?;
            } else {
                lock(&self.import_baselines).remove(&request.handle);
            }
            self.require_can_allocate(disk.filesystem)?;

            let mut record = self.allocate_import(disk, request, source, existing)?;
            record.imported = Some(imported_from(source, None));
            record.later.insert(LIVE_KEY.into(), true.into());
            disk.save(&record)?;

            self.import_pass(disk, &record, source, Pass::Live, bandwidth, progress)?;
            Ok(self.located(disk, record))
        })
    }

    /// Makes the final pass over a source that was as `before` a moment ago.
    pub(super) fn finish_live_import(
        &self,
        disk: &Disk,
        record: &Record,
        source: &Source,
        before: &Measure,
        progress: &Progress,
    ) -> Result<(), Fault> {
        require_fits(record, before.used)?;
        self.import_pass(disk, record, source, Pass::Final, None, progress)?;
        if source.measure()?.fingerprint != before.fingerprint {
            return Err(copy_failed(record, source)(io::Error::other(
                "something is writing to it; stop that",
            )));
        }
        Ok(())
    }

    fn import_pass(
        &self,
        disk: &Disk,
        record: &Record,
        source: &Source,
        pass: Pass,
        bandwidth: Option<Bytes>,
        progress: &Progress,
    ) -> Result<(), Fault> {
        let id = &record.handle;
        let last_pass = lock(&self.import_baselines).remove(id);
        let has_last_pass = last_pass.is_some() && disk.has_directory(id)?;
        // Other filesystems need not note a write through a mapping in the file's `ctime`.
        let trusts_times = Filesystem::of(&source.directory)?.type_name().is_some();
        let last_pass = last_pass.filter(|_| has_last_pass);
        let mut baseline = last_pass.unwrap_or_else(|| Baseline::new(trusts_times, None));

        let used = source.usage()?;
        let done = progress.start_stage("copying", used.bytes);
        let copied = self.with_target(disk, record, has_last_pass, |target, budget| {
            mirror::local(
                &source.directory,
                target,
                &mut baseline,
                pass,
                budget,
                bandwidth,
                done,
            )
        })?;
        copied.map_err(copy_failed(record, source))?;

        if pass == Pass::Live {
            lock(&self.import_baselines).insert(id.clone(), baseline);
        }
        Ok(())
    }
}
