//! BM25 over tools' names, descriptions and parameters.

use std::collections::HashMap;

use super::Tool;

/// Tools, indexed to be ranked for a request's text.
#[derive(Debug)]
pub struct Ranking {
    tools: Vec<Tool>,
    /// For each word, the tools that have it and what it adds to their scores.
    postings: HashMap<String, Vec<(u32, f32)>>,
}

impl Ranking {
    /// Indexes tools.
    pub fn new(tools: Vec<Tool>) -> Self {
        const K1: f32 = 1.2;
        const B: f32 = 0.75;
        let mut postings: HashMap<String, Vec<(u32, f32)>> = HashMap::new();
        let mut lengths = vec![0.0; tools.len()];
        for (index, tool) in (0..).zip(&tools) {
            let parameters = tool.input_schema["properties"].as_object().into_iter().flatten();
            let parameters = parameters.flat_map(|(name, schema)| {
                [name.as_str(), schema["description"].as_str().unwrap_or_default()]
            });
            // A word of the name says more than one of the description.
            let texts = [(&*tool.tool, 3.0), (&tool.server, 2.0), (&tool.description, 1.0)]
                .into_iter()
                .chain(parameters.map(|text| (text, 0.5)));
            for (text, weight) in texts {
                each_word(text, |word| {
                    lengths[index as usize] += weight;
                    match postings.get_mut(word) {
                        Some(list) => match list.last_mut() {
                            Some((last, count)) if *last == index => *count += weight,
                            _ => list.push((index, weight)),
                        },
                        None => drop(postings.insert(word.to_owned(), vec![(index, weight)])),
                    }
                });
            }
        }
        let (total, average) =
            (tools.len() as f32, lengths.iter().sum::<f32>() / tools.len().max(1) as f32);
        for list in postings.values_mut() {
            let rarity = ((total + 1.0) / (list.len() as f32 + 0.5)).ln();
            for (index, count) in list {
                *count = rarity * *count * (K1 + 1.0)
                    / (*count + K1 * (1.0 - B + B * lengths[*index as usize] / average));
            }
        }
        Self { tools, postings }
    }

    /// The tools, as they were given.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The `count` best of the tools that `eligible` accepts, with their scores. One that shares no
    /// word with the text scores 0.
    pub fn best(
        &self,
        text: &str,
        count: usize,
        eligible: impl Fn(&Tool) -> bool,
    ) -> Vec<(&Tool, f32)> {
        let (mut scores, mut seen) =
            (vec![0.0_f32; self.tools.len()], std::collections::HashSet::new());
        each_word(text, |word| {
            let list =
                self.postings.get_key_value(word).filter(|(word, _)| seen.insert(word.as_str()));
            list.into_iter()
                .flat_map(|(_, list)| list)
                .for_each(|(index, score)| scores[*index as usize] += score);
        });
        let mut order: Vec<usize> =
            (0..self.tools.len()).filter(|index| eligible(&self.tools[*index])).collect();
        let better = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if count < order.len() {
            order.select_nth_unstable_by(count, better);
            order.truncate(count);
        }
        order.sort_by(better);
        order.into_iter().map(|index| (&self.tools[index], scores[index])).collect()
    }
}

/// The words of a text in lower case, with `camelCase` cut apart and English plurals made singular.
fn each_word(text: &str, mut visit: impl FnMut(&str)) {
    let (mut word, mut after_lower) = (String::new(), false);
    for c in text.chars().chain([' ']) {
        // Chinese and Japanese have no spaces, so there each character is a word.
        let alone = |c: char| ('\u{3040}'..='\u{9fff}').contains(&c);
        if !word.is_empty()
            && (!c.is_alphanumeric()
                || (after_lower && c.is_uppercase())
                || alone(c)
                || word.ends_with(alone))
        {
            if word.len() > 4 && word.ends_with("ies") {
                word.replace_range(word.len() - 3.., "y");
            } else if word.len() > 3 && word.ends_with('s') && !word.ends_with("ss") {
                word.pop();
            }
            visit(&word);
            word.clear();
        }
        word.extend(c.to_lowercase().filter(|_| c.is_alphanumeric()));
        after_lower = c.is_lowercase();
    }
}
