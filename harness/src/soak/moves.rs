//! Generates the rounds of a soak that move volumes between two nodes. No I/O.
//!
//! Each move is interrupted at a random stage by a random fault, and then finished or aborted.

use super::even_share;
use super::round::Round;

const MOVES_PER_ROUND: usize = 10;
const NODES: [&str; 2] = ["a", "b"];

/// What the plugin prints during its first pass, which a move can always go back from.
const WHILE_COPYING: &str = " left";
/// What the plugin prints at each later stage.
const LATER_STAGES: [&str; 4] = [
    ": sent ",
    "sent the last changes",
    "replaced PV",
    "has taken over",
];

/// The verbs that start and end each fault.
const FAULTS: [(&str, Option<&str>); 4] = [
    ("kill-agent", None),
    ("kill-agent", None),
    ("cut-network", Some("restore-network")),
    ("power-cut", Some("power-on")),
];

/// What a round expects of one volume.
struct Volume {
    pvc: &'static str,
    /// The fields of its `claim` step that choose its kind.
    kind_fields: &'static str,
    /// The field of `write` and `verify` that names its file.
    path_field: &'static str,
    size_mib: u32,
    /// An index into [`NODES`].
    node: usize,
}

/// A round that is being generated.
struct Model {
    rng: fastrand::Rng,
    steps: Vec<String>,
    volumes: Vec<Volume>,
    faults: usize,
}

/// Generates rounds with this many moves in all, which depend on the arguments alone.
pub fn generate_rounds(seed: u64, moves: usize) -> Vec<Round> {
    let mut rng = fastrand::Rng::with_seed(!seed);
    let count = moves.div_ceil(MOVES_PER_ROUND);
    (0..count)
        .map(|index| generate_round(rng.fork(), even_share(moves, count, index)))
        .collect()
}

fn generate_round(rng: fastrand::Rng, moves: usize) -> Round {
    let mut model = Model {
        rng,
        steps: vec!["class: { name: isolated, parameters: { isolation: image } }".into()],
        volumes: Vec::new(),
        faults: 0,
    };
    model.create_volume("files", "", ", path: kept", 8);
    model.create_volume("raw", ", block: true", "", 8);
    model.create_volume("isolated", ", class: isolated", ", path: kept", 300);

    for _ in 0..moves {
        let index = model.rng.usize(..model.volumes.len());
        model.change(index);
        model.move_volume(index);
        model.check();
    }

    let faults = model.faults;
    let mut yaml = format!(
        "about: Through {moves} moves and {faults} faults, nothing is lost or leaked.\n\
         tags: [move]\n\
         nodes: {{ a: {{}}, b: {{}} }}\n\
         steps:\n"
    );
    for step in &model.steps {
        yaml += &format!("  - {step}\n");
    }
    Round {
        yaml,
        operations: moves,
        faults,
    }
}

impl Model {
    fn create_volume(
        &mut self,
        pvc: &'static str,
        kind_fields: &'static str,
        path_field: &'static str,
        size_mib: u32,
    ) {
        let volume = Volume {
            pvc,
            kind_fields,
            path_field,
            size_mib,
            node: self.rng.usize(..NODES.len()),
        };
        self.steps.extend([
            volume.claim_step(),
            volume.expect_bound_step(),
            volume.write_step(),
        ]);
        self.volumes.push(volume);
    }

    /// Gives a volume new data, and perhaps expands it.
    fn change(&mut self, index: usize) {
        let volume = &mut self.volumes[index];
        self.steps.push(volume.write_step());
        if self.rng.u8(..3) == 0 {
            volume.size_mib += 16;
            let Volume { pvc, size_mib, .. } = volume;
            self.steps
                .push(format!("resize: {{ claim: {pvc}, size: {size_mib}Mi }}"));
            self.steps.push(volume.expect_bound_step());
        }
    }

    fn move_volume(&mut self, index: usize) {
        let Volume { pvc, node, .. } = self.volumes[index];
        let target = 1 - node;
        let args = format!(
            "move, {pvc}, --to, '$(NODE_{})', --keep, 0s, --yes",
            NODES[target]
        );

        let is_early = self.rng.bool();
        if is_early {
            self.interrupt(&format!("{args}, --bandwidth, 64Ki"), WHILE_COPYING);
        } else {
            let stage = LATER_STAGES[self.rng.usize(..LATER_STAGES.len())];
            self.interrupt(&args, stage);
        }

        if is_early && self.rng.bool() {
            let abort = format!(
                "croft: {{ args: [move, {pvc}, --abort, --yes], contains: aborted the move }}"
            );
            self.steps.push(abort);
        } else {
            self.steps.push(format!("croft: {{ args: [{args}] }}"));
            self.volumes[index].node = target;
        }
    }

    /// Runs the plugin until it prints `marker`, and then kills it, perhaps under another fault.
    fn interrupt(&mut self, args: &str, marker: &str) {
        self.steps.push(format!(
            "start-croft: {{ args: [{args}], until: '{marker}' }}"
        ));

        let fault = FAULTS.get(self.rng.usize(..=FAULTS.len()));
        let node = NODES[self.rng.usize(..NODES.len())];
        let on_node = |verb| format!("{verb}: {{ node: {node} }}");
        self.faults += usize::from(fault.is_some());

        self.steps.extend(fault.map(|(start, _)| on_node(*start)));
        self.steps.push("end-croft: { kill: true }".into());
        self.steps
            .extend(fault.and_then(|(_, end)| end.map(on_node)));
    }

    /// Expects each volume on its node with its data, and nothing else in either pool.
    fn check(&mut self) {
        for volume in &self.volumes {
            let Volume {
                pvc, path_field, ..
            } = volume;
            self.steps.push(volume.expect_bound_step());
            self.steps
                .push(format!("verify: {{ claim: {pvc}{path_field} }}"));
        }
        for (index, node) in NODES.iter().enumerate() {
            let own = || self.volumes.iter().filter(|volume| volume.node == index);
            let count = own().count();
            let promised_mib: u32 = own().map(|volume| volume.size_mib).sum();
            self.steps.push(format!(
                "expect-pool: {{ node: {node}, volumes: {count}, promised: {promised_mib}Mi }}"
            ));
        }
    }
}

impl Volume {
    fn claim_step(&self) -> String {
        let Self {
            pvc,
            size_mib,
            kind_fields,
            ..
        } = self;
        let node = NODES[self.node];
        format!("claim: {{ name: {pvc}, size: {size_mib}Mi, node: {node}{kind_fields} }}")
    }

    /// Writes so much that a pass at the lowest bandwidth outlasts any fault.
    fn write_step(&self) -> String {
        let Self {
            pvc, path_field, ..
        } = self;
        format!("write: {{ claim: {pvc}{path_field}, size: 6Mi }}")
    }

    fn expect_bound_step(&self) -> String {
        let Self { pvc, size_mib, .. } = self;
        let node = NODES[self.node];
        format!(
            "expect-claim: {{ name: {pvc}, phase: Bound, node: {node}, capacity: {size_mib}Mi, within: 2m }}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::load::ScenarioFile;

    #[test]
    fn every_seed_gives_valid_scenarios_with_all_the_moves() {
        for seed in 0..20 {
            let rounds = generate_rounds(seed, 25);

            assert_eq!(
                rounds.iter().map(|round| round.operations).sum::<usize>(),
                25
            );
            for round in rounds {
                ScenarioFile::parse("round".as_ref(), round.yaml.as_bytes()).unwrap();
                assert_eq!(round.yaml.matches("start-croft").count(), round.operations);
            }
        }
    }
}
