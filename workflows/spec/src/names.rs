//! Short names for people. Each is one that commands accept.

use std::collections::HashMap;

use crate::{Image, ScaleSetId};

impl ScaleSetId {
    /// `GROUP/NAME`.
    pub fn short_name(&self) -> String {
        format!("{}/{}", self.resource_group(), self.name())
    }

    /// A name that means this set in any store: `SUBSCRIPTION/GROUP/NAME`, or for a group of VMs its id.
    pub fn unique_name(&self) -> String {
        if self.is_group() {
            self.to_string()
        } else {
            format!("{}/{}", self.subscription(), self.short_name())
        }
    }
}

/// Names each of some sets as briefly as tells it from the others.
#[derive(Debug, Default)]
pub struct SetNames(HashMap<String, Option<String>>);

impl SetNames {
    /// A set may be given more than once.
    pub fn of<'a>(ids: impl IntoIterator<Item = &'a ScaleSetId>) -> Self {
        let mut owners = HashMap::new();
        for id in ids {
            let owner = owners.entry(id.short_name().to_lowercase()).or_insert_with(|| Some(id.key()));
            owner.take_if(|owner| *owner != id.key());
        }
        Self(owners)
    }

    /// The set's short name, unless another has that too.
    pub fn name(&self, id: &ScaleSetId) -> String {
        let short = id.short_name();
        if self.0.get(&short.to_lowercase()) == Some(&None) { id.unique_name() } else { short }
    }
}

impl Image {
    /// The last part of a gallery definition's id, or a marketplace image's offer and SKU.
    pub fn name(&self) -> String {
        match self.family().as_ref().unwrap_or(self) {
            Self::Marketplace { offer, sku, .. } => format!("{offer}:{sku}"),
            Self::Id(id) | Self::Shared(id) | Self::Community(id) => {
                id.rsplit('/').next().unwrap_or(id).to_owned()
            }
        }
    }
}

/// Writes each id of a gallery's image version in `text` as its name and version, such as `web 1.5.0`. Where two
/// definitions have one name, their ids stay.
pub fn shorten_images(text: &str) -> String {
    let is_in_id = |c: char| c.is_alphanumeric() || "/_-.()".contains(c);
    let words: Vec<_> = text.split_inclusive(|c| !is_in_id(c)).collect();
    let image_in = |word: &str| {
        let id = word.trim_end_matches(|c: char| !c.is_alphanumeric());
        let image =
            id.parse::<Image>().ok().filter(|image| image.version().is_some() && !image.is_marketplace());
        image.map(|image| (image, id.len()))
    };
    let found: Vec<_> = words.iter().map(|word| word.starts_with('/').then(|| image_in(word))?).collect();
    let mut families = HashMap::new();
    for (image, _) in found.iter().flatten() {
        let family = families.entry(image.name().to_lowercase()).or_insert_with(|| image.family());
        family.take_if(|family| Some(&*family) != image.family().as_ref());
    }
    let shorten = |(word, found): (&&str, &Option<(Image, usize)>)| match found {
        Some((image, end)) if families[&image.name().to_lowercase()].is_some() => {
            format!("{} {}{}", image.name(), image.version().unwrap_or_default(), &word[*end..])
        }
        _ => (*word).to_owned(),
    };
    words.iter().zip(&found).map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";

    fn image(gallery: &str, version: &str) -> String {
        format!(
            "/subscriptions/{SUBSCRIPTION}/resourceGroups/a(b)/providers/Microsoft.Compute/galleries/{gallery}/images/web/versions/{version}"
        )
    }

    #[test]
    fn an_image_is_shortened_unless_that_would_hide_a_difference() {
        let text = format!(
            "{} -> {}. Né: /etc/é, {}",
            image("g", "1.0.0"),
            image("G", "2.0.0"),
            image("g", "latest")
        );
        assert_eq!(
            shorten_images(&text),
            format!("web 1.0.0 -> web 2.0.0. Né: /etc/é, {}", image("g", "latest"))
        );
        let other_gallery = format!("{} -> {}", image("g", "1.0.0"), image("h", "1.0.0"));
        assert_eq!(shorten_images(&other_gallery), other_gallery);
    }

    #[test]
    fn a_subscription_is_named_only_where_two_have_the_name() {
        let id = |last: char, name| {
            ScaleSetId::new(&format!("{}{last}", &SUBSCRIPTION[..35]), "prd", name).unwrap()
        };
        let ids = [id('1', "web"), id('2', "WEB"), id('1', "db"), id('1', "DB")];
        let names = SetNames::of(&ids);
        assert_eq!(
            [names.name(&ids[0]), names.name(&ids[2])],
            [format!("{SUBSCRIPTION}/prd/web"), "prd/db".to_owned()]
        );
    }
}
