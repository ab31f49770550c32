//! Binding, deleting and growing claims, against the floor.

use anyhow::{Context, Result, ensure};

use super::clock::Clock;
use super::floor;
use super::results::{Figure, Skip};
use super::site::Site;
use crate::api;

#[derive(Clone, Default)]
pub struct Times {
    pub bind: Vec<f64>,
    pub delete: Vec<f64>,
    /// The processor time of each of these processes while binding, and while deleting.
    spent: Vec<(Clock, [Vec<f64>; 2])>,
}

impl Times {
    /// Binds `count` claims at once, and then deletes them.
    pub async fn add(&mut self, site: &Site<'_>, class: &str, count: u16) -> Result<()> {
        let claims: Vec<_> = (0..count)
            .map(|_| site.claim(class, site.options.size))
            .collect();
        let before = self.read_clocks()?;
        let (time, bound) = site
            .bind(&claims)
            .await
            .with_context(|| format!("binding claims of {class}"))?;
        self.bind.push(time);
        let between = self.read_clocks()?;
        self.delete.push(
            site.delete(&bound)
                .await
                .with_context(|| format!("deleting volumes of {class}"))?,
        );
        for ((clock, [binding, deleting]), (before, between)) in
            self.spent.iter_mut().zip(before.iter().zip(between))
        {
            binding.push(between - before);
            deleting.push(clock.read()? - between);
        }
        Ok(())
    }

    fn read_clocks(&self) -> Result<Vec<f64>> {
        self.spent.iter().map(|(clock, _)| clock.read()).collect()
    }
}

/// Takes one claim of a class through its life, so that no sample pays for being the first.
pub async fn warm_up(site: &Site<'_>, class: &str) -> Result<()> {
    Times::default().add(site, class, 1).await
}

/// The floor and the class take turns, so that a change in the machine's load falls on both.
/// Also records what each of `clocks` spent, and returns the class's times.
pub async fn bind_and_delete(
    site: &Site<'_>,
    count: u16,
    rounds: u16,
    clocks: &[Clock],
) -> Result<Times> {
    let mut base = Times {
        spent: clocks
            .iter()
            .map(|clock| (*clock, Default::default()))
            .collect(),
        ..Times::default()
    };
    let mut measured = base.clone();
    let work = async {
        warm_up(site, &site.floor_class).await?;
        warm_up(site, &site.class).await?;
        for _ in 0..rounds {
            base.add(site, &site.floor_class, count).await?;
            measured.add(site, &site.class, count).await?;
        }
        Ok(())
    };
    let outcome = floor::beside(site, work).await;
    let record = |name: String, unit, samples: &[f64], base: &[f64]| {
        if !samples.is_empty() {
            site.record(Figure::new(&name, unit, samples.into()).against("the floor", base.into()));
        }
    };
    record(format!("bind {count}"), "ms", &measured.bind, &base.bind);
    record(
        format!("delete {count}"),
        "ms",
        &measured.delete,
        &base.delete,
    );
    for (phase, verb) in ["bind", "delete"].into_iter().enumerate() {
        for ((clock, samples), (_, base)) in measured.spent.iter().zip(&base.spent) {
            record(
                format!("{verb} {count}, {}", clock.name),
                "ms of CPU",
                &samples[phase],
                &base[phase],
            );
        }
    }
    outcome.map(|()| measured)
}

pub async fn resize(site: &Site<'_>) -> Result<()> {
    ensure!(
        site.original["allowVolumeExpansion"] == true,
        Skip("the class does not allow expansion".into())
    );
    let (_, bound) = site
        .bind(&[site.claim(&site.class, site.options.size)])
        .await?;
    site.start_pod(&bound[0], None).await?;
    let (mut base, mut samples) = (Times::default(), Vec::new());
    let work = async {
        warm_up(site, &site.floor_class).await?;
        for _ in 0..site.options.samples {
            base.add(site, &site.floor_class, 1).await?;
            samples.push(
                site.grow(api::name(&bound[0]), site.options.size)
                    .await
                    .context("growing the claim")?,
            );
        }
        Ok(())
    };
    floor::beside(site, work).await?;
    site.record(
        Figure::new("grow, pod running", "ms", samples).against("the floor's bind 1", base.bind),
    );
    Ok(())
}
