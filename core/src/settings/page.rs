//! Keeps the tables of `docs/settings.md` equal to the catalog.

use super::catalog::{self, Setting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const START: &str = "<!-- generated from core/src/settings/catalog.rs -->\n";
const END: &str = "<!-- end of generated tables -->\n";

fn table(title: &str, introduction: &str, settings: &[&Setting]) -> String {
    let mut text = format!("## {title}\n\n{introduction}");
    text += "| Setting | Values | Default | Meaning |\n|---|---|---|---|\n";
    for setting in settings {
        let names: Vec<_> = setting.names().map(|(name, _)| format!("`{name}`")).collect();
        let names = match setting.topic_name {
            Some(name) => format!("`{name}` ({})", names.join(", ")),
            None => names.join(", "),
        };
        let default = setting.default_value().map(|value| format!("`{value}`")).unwrap_or_default();
        text += &format!("| {names} | {} | {default} |{} |\n", setting.kind, setting.help);
    }
    text + "\n"
}

fn tables() -> String {
    let inert: Vec<_> =
        catalog::INERT_TOPIC_SETTINGS.iter().map(|(name, _)| format!("`{name}`")).collect();
    [
        table("The node", "", catalog::NODE),
        table("Connections", "", catalog::NETWORK),
        table(
            "TLS",
            "[security.md](security.md) shows how they fit together. For one listener, put \
             `listener.name.NAME.` before any of these, or of those for SASL.\n\n",
            catalog::TLS,
        ),
        table("SASL", "", catalog::SASL),
        table("Access", "", catalog::ACCESS),
        table(
            "The quorum",
            "[quorum.md](quorum.md) shows how they fit together.\n\n",
            catalog::QUORUM,
        ),
        table("Failover", "", catalog::FAILOVER),
        table("Consumer groups", "", catalog::GROUPS),
        table("Transactions", "", catalog::TRANSACTIONS),
        table("Self-healing", "[moves.md](moves.md) has the rules.\n\n", catalog::HEALING),
        table("Throttles", "These can also be changed for one broker.\n\n", catalog::THROTTLES),
        table("Creating and deleting topics", "", catalog::TOPIC_POLICY),
        table(
            "Topic settings",
            "Set these with `--config KEY=VALUE` on `chiplog topic create` or `alter`. The names \
             in brackets set the broker's default.\n\n",
            catalog::TOPIC,
        ),
        format!(
            "These topic settings are checked and kept, and have no effect: {}.\n",
            inert.join(", ")
        ),
        "Any other is refused by name.\n\n".to_owned(),
    ]
    .concat()
}

#[test]
fn the_settings_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(START).unwrap();
    let (_, after) = rest.split_once(END).unwrap();
    let current = format!("{before}{START}\n{}{END}{after}", tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "stale: run UPDATE_DOCS=1 cargo test -p chiplog-core page");
    }
}
