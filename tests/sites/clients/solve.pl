# Works through a file in so many seconds, and says how far it has come.
my ($path, $seconds) = @ARGV;
open(my $input, "<", $path) or die "$path: $!";
my $began = time;
$| = 1;
for my $step (1 .. $seconds) {
    sysread($input, my $block, (-s $path) / $seconds);
    my $sum = 0;
    $sum += sqrt for 1 .. 500_000;
    select(undef, undef, undef, 0.1) while time < $began + $step;
    print "LASTLAP_PROGRESS $step $seconds\n";
}
