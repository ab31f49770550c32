//! Tells whether the scheduler could put a pod on a node. Only its hard rules count.
//!
//! A volume that goes where its pod cannot follow means an outage until it is moved again.

use croft_kube::{affinity::matches_terms, pod::pod_uses, pvc};
use k8s_openapi::{
    api::{
        core::v1::{
            Node, Pod, PodAffinityTerm, PodSpec, Taint, Toleration, TopologySpreadConstraint,
        },
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::resources;
use crate::inventory::{Inventory, PvcName};

/// What decides where pods can run, beside the inventory.
#[derive(Default)]
pub struct Cluster {
    pub classes: Vec<StorageClass>,
    /// The pods that have not ended, and a stand-in for each workload that has PVCs and no pod now.
    /// A stand-in has no UID.
    pub pods: Vec<Pod>,
    /// The PVCs of the workloads whose templates have a `nodeName`, each with that node.
    pub pinned: Vec<(PvcName, String)>,
}

impl Cluster {
    /// Gives each pod that has no node the node of its volume, where alone it can start.
    pub fn place_by_volumes(&mut self, inventory: &Inventory) {
        for pod in self.pods.iter_mut().filter(|pod| node_name(pod).is_none()) {
            let node = claims_of(pod).iter().find_map(|claim| {
                let name = pvc::volume_name(inventory.pvc(&claim.namespace, &claim.name)?)?;
                inventory.pv_node(inventory.pvs.iter().find(|pv| pv.name_any() == name)?)
            });
            pod.spec.get_or_insert_default().node_name = node;
        }
    }

    /// Returns the pods that use any of these PVCs.
    pub fn users(&self, claims: &[PvcName]) -> Vec<&Pod> {
        let is_user = |pod: &&Pod| claims.iter().any(|claim| uses(pod, claim));
        self.pods.iter().filter(is_user).collect()
    }

    /// Notes that the pods of these PVCs are going to run on `node`.
    pub fn place(&mut self, claims: &[PvcName], node: &str) {
        for pod in &mut self.pods {
            if claims.iter().any(|claim| uses(pod, claim)) {
                pod.spec.get_or_insert_default().node_name = Some(node.into());
            }
        }
    }

    /// Returns why `pod` cannot run on `node`, as the rest of a sentence about the pod. `companions`
    /// go there with it.
    pub fn why_not(
        &self,
        pod: &Pod,
        companions: &[&Pod],
        node: &Node,
        nodes: &[Node],
    ) -> Option<String> {
        let spec = pod.spec.as_ref()?;
        let mut pins = self.pinned.iter().filter(|(claim, _)| uses(pod, claim));
        if let Some((_, pinned)) = pins.find(|(_, pinned)| *pinned != node.name_any()) {
            return Some(format!("has the nodeName {pinned} in its template"));
        }
        if !selects(spec, node) {
            return Some("has a nodeSelector or a node affinity that rules it out".into());
        }
        let tolerations = spec.tolerations.as_deref().unwrap_or_default();
        if let Some(taint) = untolerated_taint(tolerations, node) {
            return Some(format!("does not tolerate its taint {}", taint.key));
        }

        let node_of = |other: &Pod| {
            if companions
                .iter()
                .any(|companion| std::ptr::eq(*companion, other))
            {
                return Some(node);
            }
            let name = node_name(other);
            nodes
                .iter()
                .find(|node| name.is_some() && node.metadata.name.as_ref() == name)
        };
        let others = self.pods.iter().filter(|other| !std::ptr::eq(*other, pod));
        let placed: Vec<_> = others
            .filter_map(|other| Some((other, node_of(other)?)))
            .collect();

        if let Some(other) = anti_affinity_conflict(pod, node, &placed) {
            return Some(format!("must not run beside pod {}", other.name_any()));
        }
        if !meets_pod_affinity(pod, node, &placed) {
            return Some("must run beside a pod that is not there".into());
        }
        let mut spreads = spec.topology_spread_constraints.iter().flatten();
        if let Some(spread) =
            spreads.find(|spread| is_too_skewed(pod, spread, node, nodes, &placed))
        {
            return Some(format!(
                "would be spread too unevenly over {}",
                spread.topology_key
            ));
        }
        let on_node = placed
            .iter()
            .filter(|(_, its_node)| its_node.metadata.name == node.metadata.name);
        resources::why_not(pod, node, &Vec::from_iter(on_node.map(|(other, _)| *other)))
    }
}

pub(super) fn node_name(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

pub(super) fn uses(pod: &Pod, claim: &PvcName) -> bool {
    pod.metadata.namespace.as_ref() == Some(&claim.namespace) && pod_uses(pod, &claim.name)
}

/// Returns the PVCs that a pod names.
pub fn claims_of(pod: &Pod) -> Vec<PvcName> {
    let volumes = pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten());
    let sources = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    let namespace = pod.namespace().unwrap_or_default();
    sources
        .map(|source| PvcName {
            namespace: namespace.clone(),
            name: source.claim_name.clone(),
        })
        .collect()
}

fn selects(spec: &PodSpec, node: &Node) -> bool {
    let mut wanted = spec.node_selector.iter().flatten();
    let affinity = spec
        .affinity
        .as_ref()
        .and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| {
        affinity
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    wanted.all(|(key, value)| node.labels().get(key) == Some(value))
        && required.is_none_or(|required| matches_terms(&required.node_selector_terms, node))
}

/// Returns a taint that keeps a pod with these tolerations off the node.
pub fn untolerated_taint<'a>(tolerations: &[Toleration], node: &'a Node) -> Option<&'a Taint> {
    let tolerates = |toleration: &Toleration, taint: &Taint| {
        let covers = |field: &Option<String>, actual: &str| {
            field
                .as_deref()
                .is_none_or(|field| field.is_empty() || field == actual)
        };
        let has_value = toleration.value.as_deref().unwrap_or_default()
            == taint.value.as_deref().unwrap_or_default();
        covers(&toleration.key, &taint.key)
            && covers(&toleration.effect, &taint.effect)
            && (toleration.operator.as_deref() == Some("Exists") || has_value)
    };
    let mut taints = node
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten());
    taints.find(|taint| {
        taint.effect != "PreferNoSchedule"
            && !tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
    })
}

fn has_labels(selector: Option<&LabelSelector>, pod: &Pod) -> bool {
    let selector = selector.and_then(|selector| Selector::try_from(selector.clone()).ok());
    selector.is_some_and(|selector| selector.matches(pod.labels()))
}

/// Returns true if a term of `owner` is about `other`. A namespace selector counts as matching all.
fn is_about(term: &PodAffinityTerm, owner: &Pod, other: &Pod) -> bool {
    let is_in_namespace = match term.namespaces.as_deref().unwrap_or_default() {
        _ if term.namespace_selector.is_some() => true,
        [] => owner.metadata.namespace == other.metadata.namespace,
        listed => listed.contains(&other.namespace().unwrap_or_default()),
    };
    is_in_namespace && has_labels(term.label_selector.as_ref(), other)
}

fn share_domain(key: &str, one: &Node, other: &Node) -> bool {
    one.labels()
        .get(key)
        .is_some_and(|value| other.labels().get(key) == Some(value))
}

/// Returns a pod that `pod` must keep away from on `node`, or that must keep away from `pod`.
fn anti_affinity_conflict<'a>(
    pod: &Pod,
    node: &Node,
    placed: &[(&'a Pod, &Node)],
) -> Option<&'a Pod> {
    let repels = |owner: &Pod, other: &Pod, other_node: &Node| {
        let affinity = owner
            .spec
            .as_ref()
            .and_then(|spec| spec.affinity.as_ref()?.pod_anti_affinity.as_ref());
        let mut terms = affinity.iter().flat_map(|rules| {
            rules
                .required_during_scheduling_ignored_during_execution
                .iter()
                .flatten()
        });
        terms.any(|term| {
            share_domain(&term.topology_key, node, other_node) && is_about(term, owner, other)
        })
    };
    let conflict = placed
        .iter()
        .find(|(other, its_node)| repels(pod, other, its_node) || repels(other, pod, its_node));
    conflict.map(|(other, _)| *other)
}

fn meets_pod_affinity(pod: &Pod, node: &Node, placed: &[(&Pod, &Node)]) -> bool {
    let affinity = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.affinity.as_ref()?.pod_affinity.as_ref());
    let mut terms = affinity.iter().flat_map(|rules| {
        rules
            .required_during_scheduling_ignored_during_execution
            .iter()
            .flatten()
    });
    terms.all(|term| {
        let mut partners = placed
            .iter()
            .filter(|(other, _)| is_about(term, pod, other))
            .peekable();
        // The first of several pods that attract each other can go anywhere.
        let is_first = partners.peek().is_none() && is_about(term, pod, pod);
        is_first || partners.any(|(_, its_node)| share_domain(&term.topology_key, node, its_node))
    })
}

fn is_too_skewed(
    pod: &Pod,
    spread: &TopologySpreadConstraint,
    node: &Node,
    nodes: &[Node],
    placed: &[(&Pod, &Node)],
) -> bool {
    let key = &spread.topology_key;
    if spread.when_unsatisfiable != "DoNotSchedule" {
        return false;
    }
    if !node.labels().contains_key(key) {
        return true;
    }

    let is_counted = |other: &Pod| {
        other.metadata.namespace == pod.metadata.namespace
            && has_labels(spread.label_selector.as_ref(), other)
    };
    let count_in = |domain: &Node| {
        let in_domain = placed
            .iter()
            .filter(|(_, its_node)| share_domain(key, domain, its_node));
        in_domain.filter(|(other, _)| is_counted(other)).count()
    };
    // By default the domain of the node that is being left counts too, with no pod in it.
    let tolerations = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.tolerations.as_deref())
        .unwrap_or_default();
    let honours_taints = spread.node_taints_policy.as_deref() == Some("Honor");
    let ignores_affinity = spread.node_affinity_policy.as_deref() == Some("Ignore");
    let is_eligible = |other: &&Node| {
        let is_cordoned = other
            .spec
            .as_ref()
            .is_some_and(|spec| spec.unschedulable == Some(true));
        other.labels().contains_key(key)
            && (ignores_affinity || pod.spec.as_ref().is_some_and(|spec| selects(spec, other)))
            && !(honours_taints && (is_cordoned || untolerated_taint(tolerations, other).is_some()))
    };
    let fewest = nodes
        .iter()
        .filter(is_eligible)
        .map(count_in)
        .min()
        .unwrap_or(0);
    let skew = (count_in(node) + usize::from(is_counted(pod))).saturating_sub(fewest);
    usize::try_from(spread.max_skew).is_ok_and(|most| skew > most)
}
