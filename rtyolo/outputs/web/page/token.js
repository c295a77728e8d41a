// A wrong ?token= must not stay in the address bar, nor a reload send the form again.
history.replaceState(null, "", location.pathname + location.hash);
