//! Tags each service with its owner, from a table of name prefixes, and removes
//! any owner tag that the service gave itself.
//!
//! Parameters: `owners = { "shop-" = "retail" }`, and `required = true` to deny
//! a service that matches no prefix.

mod abi;

use serde_json::{json, Value};

const PREFIX: &str = "owner=";

fn configure(params: &Value) -> Result<(), String> {
    let owners = params["owners"].as_object().ok_or("params.owners must be an object")?;
    match owners.iter().find(|(_, owner)| !owner.is_string()) {
        Some((prefix, _)) => Err(format!("params.owners.{prefix} must be a string")),
        None => Ok(()),
    }
}

/// The owner under the longest prefix of the service's name.
fn owner(input: &Value) -> Option<&str> {
    let name = input["service"]["name"].as_str().unwrap_or_default();
    (0..=name.len()).rev().find_map(|end| input["params"]["owners"][name.get(..end)?].as_str())
}

fn mutate(input: &Value) -> Result<Value, String> {
    let tags = input["service"]["tags"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let claimed: Vec<&str> = tags.filter(|tag| tag.starts_with(PREFIX)).collect();
    let actual: Vec<String> = owner(input).iter().map(|owner| format!("{PREFIX}{owner}")).collect();
    Ok(json!({ "remove_tags": claimed, "add_tags": actual }))
}

fn validate(input: &Value) -> Result<Value, String> {
    if input["params"]["required"] == true && owner(input).is_none() {
        return Ok(json!({ "deny": ["no team owns this name; start it with your team's prefix"] }));
    }
    Ok(json!({}))
}

#[test]
fn the_longest_prefix_wins() {
    let input = json!({
        "service": { "name": "shop-pay-api", "tags": ["owner=me"] },
        "params": { "owners": { "shop-": "retail", "shop-pay-": "payments" } },
    });
    assert_eq!(mutate(&input), Ok(json!({ "remove_tags": ["owner=me"], "add_tags": ["owner=payments"] })));
}
