//! Merges one document over another. Each part keeps its position, so a problem names the file that it came from.

use std::collections::HashMap;

use super::{Member, Node, Shape};

impl Node {
    /// Mappings merge by key and named blocks by name. Anything else is replaced.
    #[must_use]
    pub fn under(&self, overlay: &Self) -> Self {
        let is_list = |node: &Self| matches!(node.shape, Shape::List(_));
        let are_named = |node: &Self| !node.is_blank() && node.items().iter().all(|it| it.name().is_some());
        let shape = if (is_list(self) || is_list(overlay)) && are_named(self) && are_named(overlay) {
            Shape::List(merge(self.items(), overlay.items(), Self::name, Self::under).into())
        } else if let (Some(own), Some(theirs), false) = (self.block(), overlay.block(), is_list(overlay)) {
            merge_members(own, theirs)
        } else {
            return overlay.clone();
        };
        Self { position: self.position, shape }
    }

    /// The members of a mapping, which Terraform writes as a list of one. A reference is a single value.
    fn block(&self) -> Option<&[Member]> {
        match self.items() {
            [only @ Self { shape: Shape::Map(members), .. }] if only.reference().is_none() => Some(members),
            _ => None,
        }
    }

    fn name(&self) -> Option<&str> {
        self.block()?.iter().find(|member| &*member.key == "name")?.value.text()
    }
}

impl Member {
    fn under(&self, overlay: &Self) -> Self {
        let value = match (&self.value.shape, &overlay.value.shape) {
            // `{ env: prod }` is a tag here, and anywhere else a reference to a variable.
            (Shape::Map(own), Shape::Map(theirs)) if &*self.key == "tags" => {
                Node { position: self.value.position, shape: merge_members(own, theirs) }
            }
            _ => self.value.under(&overlay.value),
        };
        let position = if value.position == self.value.position { self.position } else { overlay.position };
        Self { key: self.key.clone(), position, value }
    }
}

fn merge_members(own: &[Member], theirs: &[Member]) -> Shape {
    Shape::Map(merge(own, theirs, |member| Some(&member.key), Member::under).into())
}

/// `own` in its order, and then what only `theirs` has. A name that is given twice stays so, for the reader to refuse.
fn merge<T: Clone>(own: &[T], theirs: &[T], key: fn(&T) -> Option<&str>, under: fn(&T, &T) -> T) -> Vec<T> {
    let mut places: HashMap<_, _> = own.iter().enumerate().map(|(place, item)| (key(item), place)).collect();
    let mut merged = own.to_vec();
    for item in theirs {
        match places.remove(&key(item)) {
            Some(place) => merged[place] = under(&own[place], item),
            None => merged.push(item.clone()),
        }
    }
    merged
}
