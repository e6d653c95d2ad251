//! Validates a config file's models and aliases, and combines its models with the built-in ones.

use foldhash::HashMap;
use itertools::Itertools;
use toml::Spanned;

use super::schema::{Alias, ConfigError, Model, Price};

pub fn to_lookup_name(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

/// An error is located at `id`.
pub fn validate_prices(model: &Model, id: &Spanned<String>) -> Result<(), ConfigError> {
    if !model.price.iter().map(|price| price.from).all_unique() {
        return Err(ConfigError::new(id, "two prices of this model start on the same date"));
    }
    let has_invalid_threshold = |price: &Price| {
        price.above_tokens.is_some() || price.long_context.as_ref().is_some_and(|tier| tier.above_tokens.is_none())
    };
    if model.price.iter().any(has_invalid_threshold) {
        return Err(ConfigError::new(id, "`above_tokens` is required in `long_context`, and allowed only there"));
    }
    Ok(())
}

/// Rejects a name that the config file gives to two models, because one of their prices would be ignored.
/// `resolve_id` returns the id of the model that a name selects before any `[[alias]]` applies.
pub fn validate_names<'a>(
    models: &'a [Model],
    aliases: &'a [Alias],
    resolve_id: impl Fn(&'a str) -> &'a str,
) -> Result<(), ConfigError> {
    let mut targets = HashMap::default();
    let model_names = models
        .iter()
        .flat_map(|model| model.aliases.iter().chain([model.id.get_ref()]).map(move |name| (name, &model.id)));
    for (name, target) in model_names.chain(aliases.iter().map(|alias| (&alias.name, &alias.model))) {
        let target_id = resolve_id(target.get_ref());
        if let Some(other_id) = targets.insert(to_lookup_name(name), target_id)
            && other_id != target_id
        {
            let message = format!("`{name}` names both `{other_id}` and `{target_id}`; remove one of its two tables");
            return Err(ConfigError::new(target, message));
        }
    }
    Ok(())
}

/// Every model since Claude 4.6 has both premiums.
pub fn apply_new_model_defaults(model: &mut Model) {
    model.us_premium.get_or_insert(true);
    model.regional_premium.get_or_insert(true);
}

/// Each field that `overrides` sets takes precedence. Built-in prices apply only before the first own price.
pub fn merge_models(mut base: Model, mut overrides: Model) -> Model {
    if let Some(first_date) = overrides.price.iter().map(|price| price.from).min() {
        base.price.retain(|price| price.is_own || price.from < first_date);
    }
    overrides.price.append(&mut base.price);
    Model {
        id: base.id,
        min_cacheable_tokens: overrides.min_cacheable_tokens.or(base.min_cacheable_tokens),
        us_premium: overrides.us_premium.or(base.us_premium),
        regional_premium: overrides.regional_premium.or(base.regional_premium),
        fast_multiplier: overrides.fast_multiplier.or(base.fast_multiplier),
        default_effort: overrides.default_effort.or(base.default_effort),
        strips_thinking: overrides.strips_thinking.or(base.strips_thinking),
        ..overrides
    }
}
