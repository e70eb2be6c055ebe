//! Presets: what is known of well-known APIs, as data in the user's own schema.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use super::file::RouteFile;
use super::layer::Layered;
use super::policy::{PolicyLayer, with_policy};
use super::values::choices;
use crate::terms::term;

with_policy! {
    /// What is known of one API.
    PresetFile {
        /// Globs of the hosts that it is chosen for.
        hosts: Vec<String>,
        pub routes: Option<Vec<RouteFile>>,
    }
}

macro_rules! presets {
    ($($name:ident: $file:literal),*) => {
        term! { Preset { None, $($name),* } }

        static FILES: LazyLock<Vec<(Preset, PresetFile)>> = LazyLock::new(|| {
            let parse = |text| serde_yaml::from_str(text).expect("presets are valid");
            vec![$((Preset::$name, parse(include_str!(concat!("presets/", $file, ".yaml"))))),*]
        });
    };
}

presets! {
    Github: "github", Stripe: "stripe", Openai: "openai", Anthropic: "anthropic", Slack: "slack",
    Shopify: "shopify", Salesforce: "salesforce", Hubspot: "hubspot", Google: "google",
    Azure: "azure", Elasticsearch: "elasticsearch"
}
choices!(Preset);

impl Preset {
    pub fn for_host(host: &str) -> Self {
        let matches = |glob: &String| WildMatch::new_case_insensitive(glob).matches(host);
        FILES
            .iter()
            .find(|(_, file)| file.hosts.iter().any(matches))
            .map_or(Self::None, |(preset, _)| *preset)
    }

    pub fn file(self) -> Option<&'static PresetFile> {
        FILES.iter().find(|(preset, _)| *preset == self).map(|(_, file)| file)
    }
}
