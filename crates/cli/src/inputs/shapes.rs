//! Chooses the shapes of the inputs that are made up.
//!
//! A dynamic dimension takes its size from the user, or else from the file's suggestion, or else from what is usual for
//! its [`Role`]. A role has several usual sizes, so there are several [`Guess`]es, to be tried until the model fits one.

use std::collections::HashMap;

use anyhow::{Context, Result};
use inferrite::{Dim, Port};

use super::roles::{Role, is_cache};

/// Bounds the time that goes into a model which fits no guess.
const MAX_GUESSES: usize = 40;

/// What is known of the sizes of a model's dynamic dimensions.
pub struct ShapeChooser {
    is_decoder: bool,
    sizes_by_name: HashMap<String, usize>,
    sizes_by_role: HashMap<Role, usize>,
    /// A name has the role of its first dimension, so that all of that name have one size.
    roles_by_name: HashMap<String, Role>,
}

/// A size for each role that nothing else settles.
#[derive(Clone, Default)]
pub struct Guess {
    sizes: HashMap<Role, usize>,
    /// The sum of their places among the usual sizes.
    unusualness: usize,
}

#[derive(Debug, PartialEq)]
pub struct ChosenShape {
    pub dims: Vec<usize>,
    /// Whether a size other than the batch size is a guess, which the user should be told of.
    pub is_guessed: bool,
}

impl ShapeChooser {
    pub fn new(ports: &[Port]) -> Self {
        let is_decoder = ports.iter().any(is_cache);
        // A mask's shape says less than that of what it masks.
        let (masks, others): (Vec<_>, Vec<_>) = ports.iter().partition(|port| port.name.contains("mask"));
        let mut roles_by_name = HashMap::new();
        for port in others.into_iter().chain(masks) {
            for (axis, name, _) in dynamic_dims(port).filter(|(_, name, _)| !name.is_empty()) {
                roles_by_name.entry(name.into()).or_insert(Role::of(port, axis, is_decoder));
            }
        }
        Self { is_decoder, sizes_by_name: HashMap::new(), sizes_by_role: HashMap::new(), roles_by_name }
    }

    /// Notes the shape that the user has given an input. The first size for each name and role stands.
    pub fn learn(&mut self, port: &Port, sizes: &[usize]) {
        for ((axis, name, _), size) in dynamic_dims(port).filter_map(|dim| Some((dim, *sizes.get(dim.0)?))) {
            let role = self.role(port, axis, name);
            if role.is_shared() {
                self.sizes_by_role.entry(role).or_insert(size);
            } else if !name.is_empty() {
                self.sizes_by_name.entry(name.into()).or_insert(size);
            }
        }
    }

    /// The guesses for the inputs that have no shape yet, the likeliest first. There is at least one.
    pub fn guesses<'a>(&self, ports: impl Iterator<Item = &'a Port>) -> Vec<Guess> {
        let mut guesses = vec![Guess::default()];
        for port in ports {
            for (axis, name, suggested) in dynamic_dims(port) {
                let role = self.role(port, axis, name);
                let is_open = self.known_size(role, name).or(suggested).is_none();
                if is_open && role != Role::AllTokens && !guesses[0].sizes.contains_key(&role) {
                    guesses = guesses.iter().flat_map(|guess| guess.with_each_size_of(role)).collect();
                    guesses.sort_by_key(|guess| guess.unusualness);
                    guesses.truncate(MAX_GUESSES);
                }
            }
        }
        guesses
    }

    pub fn choose(&self, port: &Port, guess: &Guess) -> Result<ChosenShape> {
        let declared = port.dims.as_ref().context("the model declares no shape: give one with --shape")?;
        let mut shape = ChosenShape { dims: Vec::new(), is_guessed: false };
        for (axis, dim) in declared.iter().enumerate() {
            shape.dims.push(match dim {
                Dim::Fixed(size) => *size,
                Dim::Symbolic { name, default } => {
                    let role = self.role(port, axis, name);
                    let known = self.known_size(role, name).or(*default);
                    shape.is_guessed |= known.is_none() && role != Role::Batch;
                    known.unwrap_or_else(|| self.size_of(role, guess))
                }
            });
        }
        Ok(shape)
    }

    /// The number of tokens in the KV cache, if the model is a decoder.
    pub fn past_tokens(&self, guess: &Guess) -> Option<usize> {
        self.is_decoder.then(|| self.size_of(Role::PastTokens, guess))
    }

    fn role(&self, port: &Port, axis: usize, name: &str) -> Role {
        match Role::of(port, axis, self.is_decoder) {
            // Some exports give a decoder's tokens and its mask the same name, though their lengths differ.
            role if role.is_shared() => role,
            role => self.roles_by_name.get(name).copied().unwrap_or(role),
        }
    }

    /// The size that follows from what the user has given.
    fn known_size(&self, role: Role, name: &str) -> Option<usize> {
        let given = |role| self.sizes_by_role.get(&role).copied();
        let follows = match (role, given(Role::AllTokens)) {
            (Role::PastTokens, Some(all)) => Some(all.saturating_sub(given(Role::NewTokens).unwrap_or(1))),
            (Role::NewTokens, Some(all)) => given(Role::PastTokens).map(|past| all.saturating_sub(past)),
            _ => None,
        };
        given(role).or(follows).or(self.sizes_by_name.get(name).copied())
    }

    fn size_of(&self, role: Role, guess: &Guess) -> usize {
        match self.known_size(role, "").or(guess.sizes.get(&role).copied()) {
            Some(size) => size,
            None if role == Role::AllTokens => {
                self.size_of(Role::PastTokens, guess).saturating_add(self.size_of(Role::NewTokens, guess))
            }
            // No dynamic dimension has this role, as when a cache has a fixed length.
            None => usize::from(role == Role::NewTokens),
        }
    }
}

impl Guess {
    fn with_each_size_of(&self, role: Role) -> impl Iterator<Item = Self> {
        role.usual_sizes().iter().enumerate().map(move |(place, &size)| {
            let mut guess = self.clone();
            guess.sizes.insert(role, size);
            guess.unusualness += place;
            guess
        })
    }
}

/// The axis, the name and the file's suggestion for each dynamic dimension.
fn dynamic_dims(port: &Port) -> impl Iterator<Item = (usize, &str, Option<usize>)> {
    port.dims.iter().flatten().enumerate().filter_map(|(axis, dim)| match dim {
        Dim::Symbolic { name, default } => Some((axis, name.as_str(), *default)),
        Dim::Fixed(_) => None,
    })
}

#[cfg(test)]
mod tests {
    use inferrite::{DataType, ValueId};

    use super::*;

    /// The first guess for inputs such as `ids:batch,n`, of which those with `=1x5` have that shape from the user.
    /// Names that end in `ids` or `mask` are of integers.
    fn first_guess(inputs: &str) -> String {
        let parse = |input: &str| {
            let (input, given) =
                input.split_once('=').map_or((input, None), |(input, given)| (input, Some(given)));
            let (name, dims) = input.split_once(':').unwrap();
            let dims = dims.split(',').map(|dim| dim.parse().map_or(Dim::symbol(dim), Dim::Fixed)).collect();
            let dtype =
                if name.ends_with("ids") || name.ends_with("mask") { DataType::I64 } else { DataType::F32 };
            let given = given.map(|sizes| sizes.split('x').map(|size| size.parse().unwrap()).collect());
            (Port::new(name, ValueId(0), Some(dtype.into()), Some(dims)), given)
        };
        let (ports, given): (Vec<_>, Vec<Option<Vec<usize>>>) = inputs.split(' ').map(parse).unzip();
        let mut chooser = ShapeChooser::new(&ports);
        let mut open = Vec::new();
        for (port, given) in ports.iter().zip(given) {
            match given {
                Some(sizes) => chooser.learn(port, &sizes),
                None => open.push(port),
            }
        }
        let guess = &chooser.guesses(open.iter().copied())[0];
        open.iter().map(|port| format!("{:?}", chooser.choose(port, guess).unwrap().dims)).collect()
    }

    #[test]
    fn dynamic_sizes_follow_other_inputs_and_then_what_is_usual() {
        let cases = [
            ("a:n,=7x9 b:n,5", "[7, 5]"),
            ("image:,3,,", "[1, 3, 224, 224]"),
            ("ids:sequence,batch_size", "[128, 1]"),
            ("state:2,,64", "[2, 1, 64]"),
            ("mask:batch,length values:batch,length", "[1, 16000][1, 16000]"),
            ("spectrogram:batch,feature_size,frames", "[1, 80, 128]"),
        ];
        for (inputs, expected) in cases {
            assert_eq!(first_guess(inputs), expected, "{inputs}");
        }
    }

    #[test]
    fn a_decoders_mask_covers_its_cache_and_its_new_tokens() {
        let cases = [
            ("ids:b,new mask:b,all past.0:b,3,past_length,width", "[1, 1][1, 129][1, 3, 128, 64]"),
            ("ids:b,n=2x5 mask:b,n past.0:b,3,,64", "[2, 133][2, 3, 128, 64]"),
            ("ids:b,new mask:b,all past.0:b,3,,=1x3x0x32 past.1:b,3,,", "[1, 1][1, 1][1, 3, 0, 32]"),
            ("ids:b,new mask:b,all=1x10 past.0:2,b,4,,8 cache_position:new", "[1, 1][2, 1, 4, 9, 8][1]"),
            (
                "encoder_mask:b,m=1x7 past.0.encoder.key:b,6,seq,64 past.0.key:b,6,,64",
                "[1, 6, 7, 64][1, 6, 128, 64]",
            ),
        ];
        for (inputs, expected) in cases {
            assert_eq!(first_guess(inputs), expected, "{inputs}");
        }
    }

    #[test]
    fn a_size_that_the_file_suggests_is_no_guess() -> Result<()> {
        let suggested = Dim::Symbolic { name: String::new(), default: Some(5) };
        let ports = [Port::new("x", ValueId(0), None, Some(vec![Dim::symbol("batch"), suggested]))];
        let chooser = ShapeChooser::new(&ports);
        let [guess] = &chooser.guesses(ports.iter())[..] else { panic!("there is nothing else to try") };
        assert_eq!(chooser.choose(&ports[0], guess)?, ChosenShape { dims: vec![1, 5], is_guessed: false });
        Ok(())
    }
}
