//! The step that runs Kubernetes' own storage suites, with the program `e2e.test`.

mod report;

use std::fs;
use std::path::{self, Path};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use kube::api::ListParams;
use tokio::process::Command;

use self::report::Tally;
use crate::process::{self, Script, command, tail};
use crate::runner::context::ScenarioContext;
use crate::runner::{E2E_DRIVER_DEFINITION, OBJECT_TIMEOUT};
use crate::scenario::step::StorageSuites;
use crate::{caller, progress};

/// The reason for skipping a scenario that needs e2e.test.
pub const E2E_TEST_MISSING: &str = "e2e.test is an outside program: give its path as --e2e-test";

/// The images that the suites' pods run. The lab pulls none, so its own image gets their names.
const REPLACED_IMAGES: [&str; 5] = ["agnhost", "busybox", "jessie-dnsutils", "nginx", "pause"];

/// The tag of the specs that log in to a node with ssh, which a lab node does not offer.
const NEEDS_SSH: &str = "[Disruptive]";

/// The label of the namespaces that e2e.test creates.
const NAMESPACE_LABEL: &str = "e2e-framework";

/// How long one suite may run. A spec that fails often waits for five minutes first.
const SUITE_TIMEOUT: Duration = Duration::from_secs(2 * 60 * 60);

impl ScenarioContext<'_> {
    /// Runs each suite in a process of its own, `--jobs` at a time. Returns the counts of specs.
    pub async fn run_storage_suites(&self, step: &StorageSuites) -> Result<String> {
        self.load_stand_in_image().await?;

        let mut except = vec![NEEDS_SSH];
        except.extend(step.except.0.iter().map(String::as_str));
        let runs = step.names.0.iter();
        let tallies: Vec<_> = futures::stream::iter(runs.map(|name| self.run_suite(name, &except)))
            .buffer_unordered(self.run.options.jobs.into())
            .collect()
            .await;

        let mut total = Tally::default();
        let mut errors = Vec::new();
        for tally in tallies {
            match tally {
                Ok(tally) => total.add(tally),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        errors.extend_from_slice(&total.failures);
        let log_dir = self.storage_suites_log_dir();
        ensure!(
            errors.is_empty(),
            "{total}\n{}\nlogs      {}",
            errors.join("\n"),
            log_dir.display()
        );
        ensure!(total.passed > 0, "no spec ran: {total}");
        Ok(total.to_string())
    }

    /// Deletes the namespaces that e2e.test leaves when it is interrupted.
    pub async fn delete_storage_suite_namespaces(&self) -> Result<()> {
        let selector = ListParams::default().labels(NAMESPACE_LABEL);
        self.api
            .delete_all("Namespace", "", selector, OBJECT_TIMEOUT)
            .await
    }

    /// Loads the lab's image on every node, under each name that the suites' pods ask for.
    async fn load_stand_in_image(&self) -> Result<()> {
        let home = tempfile::tempdir()?;
        let listed = process::run(self.e2e_test(home.path())?.arg("--list-images")).await?;
        let names: Vec<_> = listed.lines().filter(|name| is_replaced(name)).collect();
        ensure!(!names.is_empty(), "e2e.test lists none of its images");

        let image = self.run.builder.storage_suites_image().await?;
        let load = async |node: String| {
            self.load_image_if_absent(&node, &image).await?;
            let tag = Script::new(r#"ctr -n k8s.io images tag --force "$@""#)
                .args([&image.reference])
                .args(&names);
            self.cluster.run(&node, tag).await
        };
        try_join_all(self.cluster.nodes().into_iter().map(load)).await?;
        Ok(())
    }

    /// Runs one suite, and saves its log.
    async fn run_suite(&self, name: &str, except: &[&str]) -> Result<Tally> {
        let home = tempfile::tempdir()?;
        let report_file = home.path().join("report.json");
        let definition = self.run.builder.checkout.join(E2E_DRIVER_DEFINITION);
        let marker = report::suite_marker(name);

        let mut e2e_test = self.e2e_test(home.path())?;
        e2e_test
            .args(["--ginkgo.no-color", "--ginkgo.v"])
            .arg(format!("--ginkgo.timeout={}s", SUITE_TIMEOUT.as_secs()))
            .arg(format!(
                "--ginkgo.focus={}.*{}",
                report::PREFIX,
                regex::escape(&marker)
            ))
            .args(
                except
                    .iter()
                    .map(|text| format!("--ginkgo.skip={}", regex::escape(text))),
            )
            .arg("--ginkgo.json-report")
            .arg(&report_file)
            .arg("--storage.testdriver")
            .arg(definition.join("driver.yaml"))
            .arg("--repo-root")
            .arg(definition)
            .arg("--kubeconfig")
            .arg(path::absolute(self.cluster.kubeconfig())?)
            .arg("--kubectl-path")
            .arg(&self.installer()?.kubectl);
        // The extra time lets e2e.test clean up and write its report after its own timeout.
        let timeout = SUITE_TIMEOUT + process::COMMAND_TIMEOUT;
        let run = process::output(&mut e2e_test, &[], timeout);
        let output = progress::step(&format!("running the suite {name}"), run).await?;

        let printed = output.text();
        let log_name = format!("{}.log", name.replace('/', "-"));
        caller::write(
            &self.storage_suites_log_dir().join(log_name),
            &printed,
            0o644,
        )?;
        let ending = || {
            format!(
                "e2e.test ended with exit status {}:\n{}",
                output.status,
                tail(&printed, 20)
            )
        };

        let report = fs::read(&report_file).with_context(ending)?;
        let tally = Tally::of_suite(&report, name)?;
        ensure!(output.status == 0 || !tally.failures.is_empty(), ending());
        outln!("     {name}: {tally}");
        Ok(tally)
    }

    /// Returns a command for e2e.test that finds none of the user's keys or settings.
    fn e2e_test(&self, home: &Path) -> Result<Command> {
        let program = self.run.options.e2e_test.as_ref();
        let program = path::absolute(program.context(E2E_TEST_MISSING)?)?;

        let mut e2e_test = command(program, ["--provider=skeleton"]);
        e2e_test.current_dir(home).env_clear().env("HOME", home);
        Ok(e2e_test)
    }

    fn storage_suites_log_dir(&self) -> path::PathBuf {
        self.run.evidence_dir.join("storage-suites")
    }
}

/// Returns true for a reference such as `example.com/images/busybox:1.37`.
fn is_replaced(reference: &str) -> bool {
    REPLACED_IMAGES
        .iter()
        .any(|name| reference.contains(&format!("/{name}:")))
}
