//! What the chart tells an agent about itself.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

/// How the agent was installed. The chart sets every field.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Install {
    /// The namespace that croft is installed in.
    #[arg(long, env = "MY_NAMESPACE", default_value = "croft")]
    pub namespace: String,
    /// The container image that the agent runs, as written in the chart's ConfigMap.
    #[arg(long, env = "MY_IMAGE")]
    pub image: Option<String>,
    /// The agent's pod, which owns this node's CSIStorageCapacity objects.
    #[arg(long, env = "MY_POD_NAME", requires = "pod_uid")]
    pub pod_name: Option<String>,
    /// The UID of the agent's pod.
    #[arg(long, env = "MY_POD_UID")]
    pub pod_uid: Option<String>,
}

impl Install {
    /// Returns a reference to the agent's pod, for the objects that are to go with it.
    pub fn pod_as_owner(&self) -> Option<OwnerReference> {
        Some(OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: self.pod_name.clone()?,
            uid: self.pod_uid.clone()?,
            ..OwnerReference::default()
        })
    }
}
