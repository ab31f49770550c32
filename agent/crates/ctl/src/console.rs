//! Prints messages, and asks the user to confirm a plan.
//!
//! A failure to print is ignored, because a closed pipe must not stop a change halfway.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result, bail};

static IS_OUTPUT_DATA: AtomicBool = AtomicBool::new(false);

/// The flags of every command that changes something.
#[derive(clap::Args)]
pub struct Confirmation {
    /// Go ahead without asking.
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Confirmation {
    /// Returns true if the user is going to be asked.
    pub fn asks(&self) -> bool {
        !self.yes && !self.dry_run
    }

    /// Prints the plan, and returns true if it is to be carried out. Returns false for a dry run,
    /// and fails if the user declines.
    pub fn confirm(&self, steps: &[String]) -> Result<bool> {
        say("Plan:");
        for step in steps {
            say(format!("  - {step}"));
        }

        if self.dry_run {
            say("Dry run: nothing was changed.");
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }

        eprint!("Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin()
            .read_line(&mut answer)
            .context("cannot read the answer")?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed; answer y, or pass --yes");
        }
        Ok(true)
    }
}

/// Leaves standard output to data from here on.
pub fn keep_output_for_data() {
    IS_OUTPUT_DATA.store(true, Ordering::Relaxed);
}

/// Prints a line to standard output, or to standard error if data goes there.
pub fn say(text: impl Display) {
    if IS_OUTPUT_DATA.load(Ordering::Relaxed) {
        return warn(text);
    }
    writeln!(io::stdout(), "{}", mask_control_characters(text)).ok();
}

/// Prints a line to standard error.
pub fn warn(text: impl Display) {
    writeln!(io::stderr(), "{}", mask_control_characters(text)).ok();
}

/// Keeps escape sequences from the terminal. Errors can quote file names, which tenants choose.
fn mask_control_characters(text: impl Display) -> String {
    let is_masked = |character: char| character.is_control() && character != '\n';
    text.to_string().replace(is_masked, "?")
}
