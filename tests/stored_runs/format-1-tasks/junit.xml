<?xml version="1.0" encoding="utf-8"?>
<testsuites name="demo-routing" tests="10" failures="0" errors="0">
  <testsuite name="demo-routing" tests="10" failures="0" errors="0">
    <properties>
      <property name="run_id" value="20261225-184616-5133fa" />
      <property name="verdict" value="PASS. Class smoke: bring-up evidence, not publishable." />
    </properties>
    <testcase classname="simulated.strong-only.c4" name="point is present">
      <system-out>3 of 3 rounds finished</system-out>
    </testcase>
    <testcase classname="simulated.strong-only.c4" name="rollouts are complete">
      <system-out>0 of 60 rollouts failed and 0 are missing, where `max_missing` allows a share of 0</system-out>
    </testcase>
    <testcase classname="simulated.strong-only.c4" name="something completed">
      <system-out>60 of 60 requests completed with a reward</system-out>
    </testcase>
    <testcase classname="simulated.policy-model.c4" name="point is present">
      <system-out>3 of 3 rounds finished</system-out>
    </testcase>
    <testcase classname="simulated.policy-model.c4" name="rollouts are complete">
      <system-out>0 of 60 rollouts failed and 0 are missing, where `max_missing` allows a share of 0</system-out>
    </testcase>
    <testcase classname="simulated.policy-model.c4" name="something completed">
      <system-out>60 of 60 requests completed with a reward</system-out>
    </testcase>
    <testcase classname="simulated.weak-only.c4" name="point is present">
      <system-out>3 of 3 rounds finished</system-out>
    </testcase>
    <testcase classname="simulated.weak-only.c4" name="rollouts are complete">
      <system-out>0 of 60 rollouts failed and 0 are missing, where `max_missing` allows a share of 0</system-out>
    </testcase>
    <testcase classname="simulated.weak-only.c4" name="something completed">
      <system-out>60 of 60 requests completed with a reward</system-out>
    </testcase>
    <testcase classname="simulated.policy-model.c4" name="-0.15 &lt;= reward.delta (whole interval)">
      <system-out>it is -0.0333333, from -0.121971 to 0.037178</system-out>
    </testcase>
  </testsuite>
</testsuites>
