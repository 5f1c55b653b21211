//! The builder with which the catalog declares a [`Field`].

use serde_json::Value;

use super::{
    Blanks, Effect, Field, Kind, Literal, Role, Spelling, Tracking, Types, Via, Wire, resource_type,
};
use crate::Disruption;

impl Field {
    /// A field whose changes need an instance update if it is in the VM profile, as most are.
    pub const fn new(path: &'static str, kind: Kind) -> Self {
        Self {
            path,
            kind,
            doc: "",
            wire: Wire::Plain,
            role: Role::Member,
            tracking: Tracking::Owned,
            disruption: Disruption::Update,
            classify: None,
            required: resource_type::NONE,
            block_required: resource_type::NONE,
            ordered: resource_type::NONE,
            synonym: None,
            patchable: true,
            unset: if matches!(kind, Kind::Bool) { Some(Literal::Flag(false)) } else { None },
            always_sent: false,
            blanks: Blanks::All,
            defaults: [None; 2],
            spellings: [None; 5],
        }
    }

    /// A field that every type calls by its path.
    pub const fn plain(name: &'static str, kind: Kind) -> Self {
        Self::new(name, kind).named(resource_type::ALL, name)
    }

    /// What the argument reference and the JSON Schema say of the field.
    pub const fn doc(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }

    pub const fn named(self, types: Types, name: &'static str) -> Self {
        self.named_via(types, name, Via::Same)
    }

    pub const fn named_via(self, types: Types, name: &'static str, via: Via) -> Self {
        self.with_spelling(Spelling { types, name, via, is_alias: false })
    }

    pub const fn alias(self, types: Types, name: &'static str) -> Self {
        self.alias_via(types, name, Via::Same)
    }

    pub const fn alias_via(self, types: Types, name: &'static str, via: Via) -> Self {
        self.with_spelling(Spelling { types, name, via, is_alias: true })
    }

    /// Names a field in plans, where no argument sets it directly.
    pub const fn shown_as(self, name: &'static str) -> Self {
        self.named(resource_type::NONE, name)
    }

    const fn with_spelling(mut self, spelling: Spelling) -> Self {
        let mut free = 0;
        while self.spellings[free].is_some() {
            free += 1;
        }
        self.spellings[free] = Some(spelling);
        self
    }

    /// The value when the argument is left out of a block that is given, or when the type has no name for it.
    pub const fn default(mut self, types: Types, value: Literal) -> Self {
        let free = if self.defaults[0].is_some() { 1 } else { 0 };
        assert!(self.defaults[free].is_none(), "a field has at most two defaults");
        self.defaults[free] = Some((types, value));
        self.always_sent()
    }

    /// The value that Azure assumes when the field is absent. Writing it resets the field.
    pub const fn unset_means(mut self, value: Literal) -> Self {
        self.unset = Some(value);
        self
    }

    /// A [default](Self::default) that is also what Azure [assumes](Self::unset_means) when the field is absent.
    pub const fn azure_default(self, types: Types, value: Literal) -> Self {
        self.default(types, value).unset_means(value)
    }

    /// Sends the field even when its value is the one that Azure would assume.
    pub const fn always_sent(mut self) -> Self {
        self.always_sent = true;
        self
    }

    pub const fn blanks(mut self, blanks: Blanks) -> Self {
        self.blanks = blanks;
        self
    }

    pub const fn required(mut self, types: Types) -> Self {
        self.required = types;
        self
    }

    pub const fn block_required(mut self, types: Types) -> Self {
        self.block_required = types;
        self
    }

    pub const fn ordered(mut self, types: Types) -> Self {
        self.ordered = types;
        self
    }

    pub const fn key(mut self) -> Self {
        self.role = Role::Key;
        self
    }

    pub const fn anchor(mut self) -> Self {
        self.role = Role::Anchor;
        self
    }

    pub const fn wire(mut self, wire: Wire) -> Self {
        self.wire = wire;
        self
    }

    pub const fn tracking(mut self, tracking: Tracking) -> Self {
        self.tracking = tracking;
        self
    }

    pub const fn synonym(mut self, old: &'static str, new: &'static str) -> Self {
        self.synonym = Some((old, new));
        self
    }

    pub const fn put_only(mut self) -> Self {
        self.patchable = false;
        self
    }

    /// A change touches no instance.
    pub const fn no_impact(mut self) -> Self {
        self.disruption = Disruption::None;
        self
    }

    /// A change may restart an instance.
    pub const fn updates(mut self) -> Self {
        self.disruption = Disruption::Update;
        self
    }

    /// A change reaches an instance only with a new OS disk.
    pub const fn reimages(mut self) -> Self {
        self.disruption = Disruption::Reimage;
        self
    }

    /// A change replaces the resource, because Azure cannot make it in place.
    pub const fn replaces(mut self) -> Self {
        self.disruption = Disruption::Replace;
        self
    }

    /// `classify` gets the old and new values in [comparable](Self::comparable) form, with `null` for none.
    pub const fn classify(mut self, classify: fn(&Value, &Value) -> Effect) -> Self {
        self.classify = Some(classify);
        self
    }
}
