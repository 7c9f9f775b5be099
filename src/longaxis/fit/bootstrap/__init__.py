"""The bootstrap over rows: `groups` draws resamples, `refits` fits them, and `bounds` sums up."""
