//! Every number that a verdict depends on. The corpus test halves and doubles each, and says what that changes.

macro_rules! thresholds {
    ($($(#[$doc:meta])+ $name:ident: $value:expr,)+) => {
        #[derive(Clone, Debug)]
        pub struct Thresholds {
            $($(#[$doc])+ pub(crate) $name: f64,)+
        }

        impl Default for Thresholds {
            fn default() -> Self {
                Self { $($name: $value,)+ }
            }
        }

        impl Thresholds {
            /// For each threshold, its name and the usual ones with that one multiplied by `factor`.
            pub fn each_scaled(factor: f64) -> Vec<(&'static str, Self)> {
                vec![$((stringify!($name), Self { $name: $value * factor, ..Self::default() }),)+]
            }
        }
    };
}

thresholds! {
    /// Steps. With fewer, nothing is called a leak or healthy.
    least_steps: 5.0,

    /// Separate rises that make a trend. Two may be one-offs, such as a holdout set and a best model.
    least_moves: 3.0,
    /// Separate rises that make a trend where no holder vouches for it, or after a steeper one. Libraries warm up in
    /// fits and starts.
    steady_moves: 8.0,
    /// A ratio. Two rates that differ by more are not the same growth.
    same_rate: 4.0,
    /// The share of a rise that is left out at each end when its rate is measured.
    trimmed_share: 0.05,
    /// A rise has stopped once it has been level for this share of the steps since it began...
    level_share: 0.25,
    /// ...and for this many times the longest wait between two of its moves, since it may come once an epoch.
    level_waits: 2.5,
    /// A run ends part of the way up its last tooth. A last climb of up to this many times the earlier teeth is one.
    last_tooth: 3.0,

    /// Bytes a step. Slower growth, such as a list of floats, is no finding unless it chains a graph or gets large.
    least_rate: 4000.0,
    /// Bytes. Less growth than this is not looked into.
    least_growth: 48e3,
    /// Bytes. Growth this large counts however slow it is, and even in a short loop.
    large_growth: 32e6,
    /// Bytes. Less than this may not show among the samples of small blocks, and needs a holder to be a finding.
    least_unheld: 2e6,
    /// Bytes. Growth that stops gets a note from this size on.
    worth_a_note: 8e6,
    /// Bytes. A smaller pile of garbage is the ordinary wait for the collector.
    least_garbage: 20e6,

    /// A loop is set-up if a later one of its sort does this share of its work. Printing results does far less.
    work_after_set_up: 0.25,
    /// A loop with under this share of the main one's work is a short one, such as a last test pass.
    short_loop: 0.25,
    /// The share by which the rate of a proven holder may be off. An unproven one's may be off by its own size.
    proven_error: 0.25,
    /// The share by which the rate of a holder on a device may be corrected from the floor.
    census_error: 0.1,
    /// How many standard errors of its sample a line must rise by, if it replaces what it holds.
    sampling_errors: 3.0,
    /// The share of some growth that a cause must account for to explain it, or that a proof must free.
    most_of: 0.5,

    /// Threads, descriptors or processes. Pools grow to about this size and stay there.
    least_resources: 16.0,
    /// Bytes a step. The resident memory of sound programs drifts by up to half of this...
    least_drift_rate: 256e3,
    /// ...and settles after tens of megabytes.
    least_drift: 64e6,
    /// Bytes. Every forked process copies some megabytes as it runs its parent's code for the first time.
    least_copied: 8e6,
    /// A helper that lives for under this share of the steps, with another after it, takes its memory with it.
    recycled_share: 0.6,

    /// Bytes. From outside nothing vouches for a rise, so it must be this large...
    least_from_outside: 16e6,
    /// ...and this large in a GPU, or in a process whose steps were not seen.
    least_unprobed: 128e6,
    /// Readings from outside. With fewer, a job is not called healthy.
    least_surveys: 10.0,
    /// Seconds. A process that lives on for this long after its recording stops has been lost.
    least_silence: 1.0,
}
