//! The planner's fixes, its samples and its reports.

#[cfg(test)]
mod answers;
#[cfg(test)]
mod balance;
#[cfg(test)]
mod balance_rows;
#[cfg(test)]
mod broadcast;
#[cfg(test)]
mod hints;
#[cfg(test)]
mod library;
#[cfg(test)]
mod pre_aggregate;
#[cfg(test)]
mod report;
#[cfg(test)]
mod same_rows;
#[cfg(test)]
mod sample;
#[cfg(test)]
mod split;
#[cfg(test)]
mod split_rows;
#[cfg(test)]
mod support;
