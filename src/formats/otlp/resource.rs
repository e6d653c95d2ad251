//! The labels that a resource's attributes give to its spans and log records.

use crate::{
    domain::{Labels, Warnings, sanitize_labels},
    formats::json::RawObject,
};

/// The prefixes of the attributes that OpenTelemetry and hosting platforms define for where and how a process runs.
/// Many have a new value for each instance, and each set of tags has rollups of its own.
const STANDARD_ATTRIBUTE_PREFIXES: [&str; 46] = [
    "android.",
    "app.build_id",
    "app.installation.",
    "aws.ecs.",
    "aws.eks.",
    "aws.lambda.",
    "aws.log.",
    "azure.app.service.",
    "azure.app_service.",
    "azure.container_app.",
    "azure.vm.",
    "browser.",
    "cicd.pipeline.run.",
    "cicd.pipeline.task.run.",
    "cicd.worker.",
    "cloud.",
    "cloudfoundry.",
    "container.",
    "deployment.id",
    "device.",
    "faas.",
    "gcp.cloud_run.",
    "gcp.gce.",
    "heroku.",
    "host.",
    "ios.",
    "k8s.",
    "mainframe.",
    "oci.manifest.",
    "openshift.",
    "os.",
    "otel.",
    "process.",
    "service.",
    "session.id",
    "session.previous_id",
    "telemetry.",
    "thread.",
    "user_agent.",
    "vcs.change.",
    "vcs.ref.base.revision",
    "vcs.ref.head.revision",
    "vercel.",
    "webengine.",
    "wsl.",
    "zos.",
];

pub struct Resource {
    /// Already sanitized, because each call of the resource copies them.
    pub labels: Labels,
    pub warnings: Warnings,
}

impl Resource {
    /// Custom attributes, such as a cost center, become tags.
    pub fn from_attributes(attributes: &RawObject) -> Resource {
        let is_standard = |name: &str| STANDARD_ATTRIBUTE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let service_name = attributes.get_string("service.name").filter(|name| !name.starts_with("unknown_service"));
        let labels = Labels {
            app: service_name.unwrap_or_default(),
            tags: attributes.iter_text_fields().filter(|(name, _)| !is_standard(name)).collect(),
            ..Labels::default()
        };
        let mut warnings = Warnings::new();
        Resource { labels: sanitize_labels(labels, &mut warnings), warnings }
    }
}
