package padtf

import java.io.File
import java.nio.ByteBuffer
import kotlin.math.cos
import kotlin.math.sin
import kotlin.random.Random

/** Runs the comma-separated commands on stdin; tests/android/test_android.py checks the output. */
fun main() {
    var machine: SessionMachine? = null
    for (line in generateSequence(::readLine)) {
        val fields = line.split(",").drop(1)
        when (line.substringBefore(",")) {
            "start" -> machine = SessionMachine(Challenge(parseSteps(fields[0]), parseSteps(fields[1])), 0.5f, 0.5f)
            "frame" -> printState(checkNotNull(machine), fields)
            "generate" -> with(Challenge.generate(Random(fields[0].toInt()))) {
                val allSteps = steps + penaltySteps
                println(allSteps.joinToString(",") { "${it.pose} ${it.holdSeconds} ${it.scoreOffsets.size}" })
            }
            "signature" -> printSignature(fields)
            else -> error("unknown command: $line")
        }
    }
}

/** Steps are separated by semicolons, and each is: pose, hold seconds, score offsets. */
private fun parseSteps(text: String) = text.split(";").map { step ->
    val fields = step.split(" ")
    Step(Pose.valueOf(fields[0].uppercase()), fields[1].toDouble(), fields.drop(2).map(String::toDouble))
}

/** [fields]: timestamp, issue, score; for a face also the box's left edge and height, the signature's angle, landmarks. */
private fun printState(machine: SessionMachine, fields: List<String>) {
    val issue = fields[1].takeIf(String::isNotEmpty)?.let { Issue.valueOf(it.uppercase()) }
    val face = fields.drop(3).map(String::toFloat).takeIf { it.isNotEmpty() }?.let {
        val angle = Math.toRadians(it[2].toDouble())
        Face(Padtf.Box(it[0], 0f, it[0] + 100, it[1]), it.drop(3).toFloatArray(), doubleArrayOf(cos(angle), sin(angle)))
    }
    with(machine.update(Observation(fields[0].toDouble(), issue, face)) { fields[2].toFloat() }) {
        val values = listOf(status, instruction, guidance, reason, machine.scores.size, isHolding, progress)
        println(values.joinToString(",") { it?.toString().orEmpty() })
    }
}

/** [fields]: RGBA file, width, height, row stride, rotation, box. */
private fun printSignature(fields: List<String>) {
    val (width, height, rowStride, rotation) = fields.subList(1, 5).map(String::toInt)
    val (left, top, right, bottom) = fields.drop(5).map(String::toFloat)
    val frame = CameraFrame(ByteBuffer.wrap(File(fields[0]).readBytes()), width, height, rowStride, rotation)
    println(frame.copy().computeSignature(Padtf.Box(left, top, right, bottom)).joinToString(","))
}
