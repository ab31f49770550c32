//! Tells whether a node has the resources and the host ports that a pod asks for. No I/O.

use std::collections::BTreeMap;

use croft_model::quantity::Bytes;
use k8s_openapi::{
    api::core::v1::{Container, Node, Pod},
    apimachinery::pkg::api::resource::Quantity,
};

/// Thousandths of each resource, by its name.
type Amounts = BTreeMap<String, u128>;

/// Returns why `pod` does not fit on `node` beside `others`, as the rest of a sentence about it.
pub fn why_not(pod: &Pod, node: &Node, others: &[&Pod]) -> Option<String> {
    let is_taken = |port: &(i32, &str)| others.iter().any(|other| host_ports(other).contains(port));
    if let Some((port, _)) = host_ports(pod).into_iter().find(is_taken) {
        return Some(format!("needs the host port {port}, which is taken"));
    }

    let allocatable = amounts(
        node.status
            .as_ref()
            .and_then(|status| status.allocatable.as_ref()),
    );
    let mut taken = Amounts::new();
    for other in others {
        add(&mut taken, &requested(other));
    }
    let of = |amounts: &Amounts, resource: &str| amounts.get(resource).copied().unwrap_or(0);
    let mut wanted = requested(pod).into_iter().filter(|(_, amount)| *amount > 0);
    let (lacking, _) = wanted
        .find(|(resource, amount)| of(&taken, resource) + amount > of(&allocatable, resource))?;
    Some(format!("requests more {lacking} than it has left"))
}

/// Adds up a pod's requests as the scheduler does. A sidecar runs beside all that follows it.
fn requested(pod: &Pod) -> Amounts {
    let Some(spec) = &pod.spec else {
        return Amounts::new();
    };
    let mut running = Amounts::new();
    let mut peaks = Vec::new();
    for container in spec.init_containers.iter().flatten() {
        let mut peak = running.clone();
        add(&mut peak, &of_container(container));
        if container.restart_policy.as_deref() == Some("Always") {
            running.clone_from(&peak);
        }
        peaks.extend(peak);
    }
    for container in &spec.containers {
        add(&mut running, &of_container(container));
    }
    for (resource, peak) in peaks {
        let amount = running.entry(resource).or_default();
        *amount = peak.max(*amount);
    }
    running.extend(amounts(
        spec.resources
            .as_ref()
            .and_then(|resources| resources.requests.as_ref()),
    ));
    add(&mut running, &amounts(spec.overhead.as_ref()));
    running
}

/// In a template, a limit without a request stands for both.
fn of_container(container: &Container) -> Amounts {
    let resources = container.resources.as_ref();
    let mut requests = amounts(resources.and_then(|resources| resources.limits.as_ref()));
    requests.extend(amounts(
        resources.and_then(|resources| resources.requests.as_ref()),
    ));
    requests
}

fn host_ports(pod: &Pod) -> Vec<(i32, &str)> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let ports = containers.flat_map(|container| container.ports.iter().flatten());
    let bound =
        ports.filter_map(|port| Some((port.host_port?, port.protocol.as_deref().unwrap_or("TCP"))));
    bound.filter(|(port, _)| *port > 0).collect()
}

fn add(sum: &mut Amounts, more: &Amounts) {
    for (resource, amount) in more {
        *sum.entry(resource.clone()).or_default() += amount;
    }
}

fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let quantities = quantities.into_iter().flatten();
    quantities
        .map(|(resource, quantity)| (resource.clone(), thousandths(quantity)))
        .collect()
}

/// The API server writes a quantity that is not whole with the suffix `m`.
fn thousandths(Quantity(text): &Quantity) -> u128 {
    let (number, scale) = text
        .strip_suffix('m')
        .map_or((text.as_str(), 1000), |number| (number, 1));
    u128::from(number.parse::<Bytes>().unwrap_or_default().0) * scale
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::object;

    fn cpu(amount: &str) -> Value {
        json!({ "name": "x", "resources": { "requests": { "cpu": amount } } })
    }

    fn port() -> Value {
        json!({ "name": "x", "ports": [{ "containerPort": 1, "hostPort": 80 }] })
    }

    #[rstest]
    #[case::fits(json!({ "containers": [cpu("1")], "initContainers": [cpu("1")] }), None)]
    #[case::init(json!({ "containers": [cpu("1")], "initContainers": [cpu("1500m")] }), Some("cpu"))]
    #[case::overhead(json!({ "containers": [cpu("1")], "overhead": { "cpu": "1m" } }), Some("cpu"))]
    #[case::sidecar(
        json!({ "containers": [cpu("1")], "initContainers": [{ "name": "y", "restartPolicy": "Always", "resources": { "requests": { "cpu": "1m" } } }] }),
        Some("cpu")
    )]
    #[case::gpu(json!({ "containers": [{ "name": "x", "resources": { "limits": { "example.com/gpu": "1" } } }] }), Some("example.com/gpu"))]
    #[case::port(json!({ "containers": [port()] }), Some("host port 80"))]
    fn a_pod_needs_all_that_the_scheduler_counts(
        #[case] spec: Value,
        #[case] lacking: Option<&str>,
    ) {
        let node = object(json!({ "status": { "allocatable": { "cpu": "2" } } }));
        let other = object(json!({ "spec": { "containers": [cpu("1"), port()] } }));

        let reason = why_not(&object(json!({ "spec": spec })), &node, &[&other]);

        assert_eq!(reason.is_some(), lacking.is_some(), "{reason:?}");
        assert!(
            reason
                .unwrap_or_default()
                .contains(lacking.unwrap_or_default())
        );
    }
}
