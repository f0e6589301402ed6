<?xml version="1.0" encoding="utf-8"?>
<testsuites name="openagents-catalog" tests="16" failures="0" errors="0">
  <testsuite name="openagents-catalog" tests="16" failures="0" errors="0">
    <properties>
      <property name="run_id" value="20261225-132518-8109f8" />
      <property name="verdict" value="PASS. Class smoke: bring-up evidence, not publishable." />
    </properties>
    <testcase classname="small.direct.c1" name="point is present">
      <system-out>4 of 4 rounds finished</system-out>
    </testcase>
    <testcase classname="small.direct.c1" name="something completed">
      <system-out>29 of 29 requests completed with a token</system-out>
    </testcase>
    <testcase classname="small.direct.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 29 requests failed</system-out>
    </testcase>
    <testcase classname="small.proxy.c1" name="point is present">
      <system-out>4 of 4 rounds finished</system-out>
    </testcase>
    <testcase classname="small.proxy.c1" name="something completed">
      <system-out>29 of 29 requests completed with a token</system-out>
    </testcase>
    <testcase classname="small.proxy.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 29 requests failed</system-out>
    </testcase>
    <testcase classname="large.direct.c1" name="point is present">
      <system-out>4 of 4 rounds finished</system-out>
    </testcase>
    <testcase classname="large.direct.c1" name="something completed">
      <system-out>29 of 29 requests completed with a token</system-out>
    </testcase>
    <testcase classname="large.direct.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 29 requests failed</system-out>
    </testcase>
    <testcase classname="large.proxy.c1" name="point is present">
      <system-out>4 of 4 rounds finished</system-out>
    </testcase>
    <testcase classname="large.proxy.c1" name="something completed">
      <system-out>29 of 29 requests completed with a token</system-out>
    </testcase>
    <testcase classname="large.proxy.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 29 requests failed</system-out>
    </testcase>
    <testcase classname="small.direct.c1" name="1 &lt;= output_tokens_per_s">
      <system-out>it is 562.328</system-out>
    </testcase>
    <testcase classname="small.proxy.c1" name="1 &lt;= output_tokens_per_s">
      <system-out>it is 467.661</system-out>
    </testcase>
    <testcase classname="large.direct.c1" name="1 &lt;= output_tokens_per_s">
      <system-out>it is 361.942</system-out>
    </testcase>
    <testcase classname="large.proxy.c1" name="1 &lt;= output_tokens_per_s">
      <system-out>it is 309.371</system-out>
    </testcase>
  </testsuite>
</testsuites>
